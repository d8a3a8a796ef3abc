"""Where the time of a training step goes, at a size that fills a GPU. A part of gpu_check.py."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from recon import cpu, load_scene, load_settings
from recon.cuda import driver
from recon.cuda.recording import Recording
from recon.data.sampling import spread_views
from recon.data.scene import Photo, View
from recon.field.protocol import Job
from recon.learning.replay import Replays
from recon.training.devices import synchronize
from recon.training.models import make_learner

MOST_VIEWS = 48
STEADY = 0.9  # the progress from which the images and the field have their full size


class HostEvent:
    """Stands in for a CUDA event on a CPU."""

    def __init__(self) -> None:
        self.milliseconds = 1e3 * time.perf_counter()

    def elapsed_time(self, later: "HostEvent") -> float:
        return later.milliseconds - self.milliseconds


def event_now(device: torch.device) -> Any:
    if device.type != "cuda":
        return HostEvent()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


@contextmanager
def around_launches(
    device: torch.device, wrapper: Callable[[str, Callable[[], None]], None]
) -> Iterator[None]:
    owner, name = (driver, "enqueue") if device.type == "cuda" else (cpu, "run")
    launch = getattr(owner, name)

    def wrapped(source: object, kernel: str, *others: object) -> None:
        wrapper(kernel, lambda: launch(source, kernel, *others))

    replay = Recording.replay
    with (
        mock.patch.object(owner, name, wrapped),
        mock.patch.object(Recording, "replay", lambda recording: wrapper("graph", lambda: replay(recording))),
    ):
        yield


def resized(view: View, width: int, height: int) -> View:
    planes = view.photo().pixels.permute(2, 0, 1)[None].float()
    planes = torch.nn.functional.interpolate(planes, (height, width), mode="bilinear")
    photo = Photo(planes[0].permute(1, 2, 0).round().byte())
    return View.from_photo(view.name, view.camera.resized(width, height), photo, view.depth_range)


def profile(
    scene: Path, choices: dict[str, Any], size: tuple[int, int], device: torch.device, grow: int, timed: int
) -> list[str]:
    """Grows a field in `grow` steps, on photos stretched to `size`. Each timing takes `timed` more."""
    settings = load_settings(None, choices | {"scene.path": scene})
    loaded = load_scene(settings.scene)
    views = [resized(view, *size) for view in spread_views(loaded.train, MOST_VIEWS)]
    job = Job(replace(loaded, train=views, test=[]), device=device, steps=grow + 4 * timed)
    learner, numbers = make_learner(settings, job), count()
    for step in range(grow):
        learner.step(next(numbers), STEADY * (step + 1) / grow)

    def ms_a_step() -> float:
        synchronize(device)
        start = time.perf_counter()
        for _ in range(timed):
            learner.step(next(numbers), STEADY)
        synchronize(device)
        return 1e3 * (time.perf_counter() - start) / timed

    whole, host = ms_a_step(), _host_time(device, ms_a_step, timed)
    with mock.patch.object(Replays, "take", lambda _, kind, progress, step: step()):
        plain = ms_a_step()
        stages, marked = _kernel_times(device, ms_a_step)
    rows = [(f"`{kernel}`", total / timed) for kernel, total in stages.most_common()]
    rows.append(("torch's operators, and idling", marked - stages.total() / timed))
    return [
        f"{learner.field.primitives:,} primitives at {size[0]} × {size[1]}: {whole:.2f} ms a step. "
        f"The host works for {host:.2f} ms of it, or {host / whole:.0%}. "
        f"With plain launches, as below, a step takes {plain:.2f} ms.",
        "",
        "| stage | ms a step |",
        "| --- | ---: |",
        *(f"| {stage} | {ms:.3f} |" for stage, ms in rows),
    ]


def _kernel_times(device: torch.device, ms_a_step: Callable[[], float]) -> tuple[Counter[str], float]:
    """Each kernel's total between events, and the time of a step with those events in it."""
    spans, totals = [], Counter()

    def between_events(kernel: str, launch: Callable[[], None]) -> None:
        start = event_now(device)
        launch()
        spans.append((kernel, start, event_now(device)))

    with around_launches(device, between_events):
        marked = ms_a_step()
    for kernel, start, end in spans:
        totals[kernel] += start.elapsed_time(end)
    return totals, marked


def _host_time(device: torch.device, ms_a_step: Callable[[], float], steps: int) -> float:
    """The queue is drained after each launch, off the clock, so that any wait in a step finds it empty."""
    waits = []

    def drained(kernel: str, launch: Callable[[], None]) -> None:
        start = time.perf_counter()
        launch()
        if device.type == "cuda":  # there, a launch only queues the work
            start = time.perf_counter()
        synchronize(device)
        waits.append(1e3 * (time.perf_counter() - start))

    with around_launches(device, drained):
        return ms_a_step() - sum(waits) / steps
