"""Photos that do not fit in the cache are decoded on other threads, and nothing else changes."""

import threading
from concurrent.futures import wait
from dataclasses import replace
from functools import partial

import pytest

from recon.data.read_ahead import ReadAhead
from recon.field.protocol import Job
from recon.field.ranks import Ranks
from recon.points import PointLearner, PointSettings
from recon.points.batches import ImageBatches, ImageSchedule
from recon.voxel import VoxelLearner, VoxelSettings
from recon.voxel.sizes import pool_turns
from recon.voxel.turns import Turns
from tests.field.scenes import SMALL_GRID, ball_scene
from tests.points.clouds import context_of
from tests.training.support import differences

VIEWS, PHOTO_BYTES = 24, 4 * 24**2
LEARNERS = {
    "points": partial(PointLearner, PointSettings(max_points=200, start="random")),
    "voxel": partial(VoxelLearner, VoxelSettings(resolution=16), recipe=SMALL_GRID),
}


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr("recon.voxel.turns.INTERVAL", 8)
    monkeypatch.setattr("recon.voxel.turns.READ_AHEAD_INTERVAL", 2)


@pytest.fixture
def reads():
    """Each decoding's view, and whether it held the training thread up."""
    return []


@pytest.fixture
def scene(reads):
    def read(view):
        reads.append((int(view.name), threading.current_thread() is threading.main_thread()))
        return view.photo()

    views = [replace(view, photo=partial(read, view), nbytes=PHOTO_BYTES) for view in ball_scene(VIEWS).train]
    return replace(ball_scene(0), train=views, cache_bytes=6 * PHOTO_BYTES)


@pytest.fixture
def quick_threads(monkeypatch):
    """They finish before the next step."""
    expect = ReadAhead.expect
    monkeypatch.setattr(ReadAhead, "expect", lambda a, views: (expect(a, views), wait(a._photos.values())))
    monkeypatch.setattr("recon.data.read_ahead.reading_threads", lambda: 2)


@pytest.mark.parametrize("model", LEARNERS)
def test_steps_decode_nothing_themselves_and_learn_the_same(scene, reads, model, monkeypatch):
    def trained():
        learner = LEARNERS[model](Job(scene, steps=30))
        reads.clear()
        for step in range(30):
            learner.step(step, step / 30)
        return learner.state_dict()

    ahead = trained()
    assert len(reads) >= 18 and not any(holds_up for _, holds_up in reads)
    monkeypatch.setattr(ReadAhead, "expect", lambda *_: None)
    assert not differences(ahead, trained())


@pytest.mark.usefixtures("quick_threads")
def test_a_rank_reads_its_own_next_views_and_each_only_once(scene, reads):
    ranks = Ranks()
    ranks.rank, ranks.size = 1, 2
    job = Job(scene, steps=30, batches_per_step=2, ranks=ranks)
    context = context_of(job)
    batches, used = ImageBatches(context, ImageSchedule()), []
    reads.clear()
    for number in (number for step in range(3) for number in job.batches(step)):
        known = [view for view, _ in reads]
        used.append(batches.choose(number, context).view)
        assert len(used) == 1 or used[-1] in known
    assert len(reads) == len(set(reads)) == len(used) + 4


@pytest.mark.usefixtures("quick_threads")
def test_a_turns_photos_are_ready_before_it_comes(scene, reads):
    turns = Turns(Job(scene, steps=100), 0)
    assert [step for step in range(9) if turns.advance(step, 0)] == [8]
    assert sorted(view for view, _ in reads) == list(range(1, VIEWS, 4))
    turns.filled_pool(SMALL_GRID.sampling)
    assert len(reads) == 6


@pytest.mark.parametrize(("length", "fillings"), [({"seconds": 100}, 5), ({"steps": 10**4}, 36)])
def test_under_a_time_limit_slow_fillings_take_a_tenth_of_it(scene, length, fillings):
    turns, step, seconds, filled = Turns(Job(scene, **length), 0), 0, 0.0, 0
    while seconds < 100:
        fills = turns.advance(step, seconds / 100)
        step, seconds, filled = step + 1, seconds + 0.1 + 2 * fills, filled + fills
    assert filled == fillings


def test_the_rank_with_the_smallest_cache_sizes_every_pool(scene):
    ranks = Ranks()
    ranks.size, ranks.sum = 2, lambda sizes: sizes[1:].fill_(2 * PHOTO_BYTES)
    assert pool_turns(Job(scene, steps=1, ranks=ranks), VIEWS * 24**2) == VIEWS / 2


def test_a_damaged_photo_raises_only_when_it_is_needed(scene):
    ahead, sound = ReadAhead(), scene.train[0]
    damaged = replace(sound, photo=lambda: 1 / 0)
    ahead.expect([damaged, sound])
    assert ahead.photo(sound) is sound.photo()
    with pytest.raises(ZeroDivisionError):
        ahead.photo(damaged)
