import math
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from recon import Scene, TrainingState
from recon.viewer import live
from recon.viewer.pacing import MOVING_SECONDS, Pacer
from tests.export.helpers import Ball

CANVAS = 1600 * 900


def frame(pacer, view, now, speed=1e6, stale=False, most_seconds=math.inf):
    pixels = pacer.next_pixels(view, CANVAS, now, stale, most_seconds)
    if pixels:
        pacer.record(pixels / speed)
    return pixels


@pytest.mark.parametrize("speed", [4e5, 1e7])
def test_moving_frames_fit_their_time_and_resting_ones_sharpen_and_stop(speed):
    pacer = Pacer()
    moving = [frame(pacer, view, 0, speed) for view in range(12)]
    assert moving[-1] == pytest.approx(speed * MOVING_SECONDS, rel=0.02)
    assert frame(pacer, 11, 0.01, speed) == 0  # it may only be between two mouse events
    resting = [pixels for _ in range(8) if (pixels := frame(pacer, 11, 1, speed))]
    assert resting == sorted(set(resting)) and resting[-1] == CANVAS
    assert frame(pacer, 11, 2, speed, stale=True) == CANVAS


def test_a_time_limit_caps_resting_frames():
    pacer = Pacer()
    assert max(frame(pacer, 0, now, stale=True, most_seconds=0.2) for now in range(6)) == pytest.approx(2e5)


def test_training_gives_the_viewer_a_bounded_share(monkeypatch):
    clock = SimpleNamespace(now=0.0, drawing=0.0)

    def draw(field, **_):
        clock.now, clock.drawing = clock.now + 0.1, clock.drawing + 0.1

    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now))
    callback = live.LiveView(Mock(draw=draw, has_tasks=False), "run", (1, 1, 1), stays=False)
    for step in range(1000):
        clock.now += 0.02
        callback(TrainingState(step, step / 1000, 0, Ball(), Scene([]), {}, nullcontext))
    assert clock.drawing / clock.now == pytest.approx(live.SHARE, abs=0.01)
