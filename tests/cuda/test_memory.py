"""Memory on simulated cards."""

import weakref
from dataclasses import replace

import pytest
import torch

from recon.errors import InputError
from recon.field.protocol import Job
from recon.points.budget import BYTES_A_POINT, Budget, BudgetRule
from recon.voxel import VoxelLearner, VoxelSettings
from recon.voxel.sizes import cell_bytes, most_cells, pool_turns
from tests.cuda.pretend import CPU, GPU, pretend_gpu
from tests.cuda.test_replay import MODELS, learner_of
from tests.emulator import emulate
from tests.field.scenes import ball_scene
from tests.voxel.recipes import voxel_recipe

GIB = 2**30
VIEWS, PIXELS, STEPS = 2000, 12e6, 10**7  # so much that memory is the limit


@pytest.fixture
def job(monkeypatch):
    monkeypatch.setattr("recon.points.budget.subject_pixels", lambda _: PIXELS)
    scene = ball_scene(1)
    return Job(replace(scene, train=scene.train * VIEWS), device=GPU, steps=STEPS)


@pytest.mark.parametrize("gigabytes", [4, 8, 80])
def test_a_large_job_fits_the_card_and_uses_a_fair_part_of_it(job, gigabytes):
    with pretend_gpu(free=gigabytes * GIB):
        points = Budget(job, None, BudgetRule()).for_length(STEPS / 3000) * BYTES_A_POINT
        factor = voxel_recipe().batch.factor(job)
        grid = most_cells(VoxelSettings(), job) * cell_bytes(VoxelSettings())
        pool = 4 * VIEWS * PIXELS / pool_turns(job, VIEWS * PIXELS)
    assert factor == {4: 4, 8: 6, 80: 16}[gigabytes]
    assert 0.2 < pool / (gigabytes * GIB) <= 0.25
    for model in (points, grid):
        assert 0.4 < (model + pool) / (gigabytes * GIB) < 0.8


def test_a_set_size_is_held_to_what_is_free(job):
    with pretend_gpu(free=GIB), pytest.raises(InputError, match=r"has 1\.0; lower points\.max_points"):
        Budget(job, 10**6, BudgetRule())


@pytest.mark.parametrize("caches", [(3000, 10**6), (10**6, 3000)])
def test_a_run_resumes_where_the_pool_has_another_size(caches, monkeypatch):
    monkeypatch.setattr("recon.voxel.turns.INTERVAL", 1)
    scene, recipe = ball_scene(6), voxel_recipe(coarse_resolution=8, samples=2000)
    first, second = (Job(replace(scene, cache_bytes=size), steps=1000) for size in caches)
    learner = VoxelLearner(VoxelSettings(), first, recipe=recipe)
    for step in range(3):
        learner.step(step, 0)
    state = learner.state_dict()
    resumed = VoxelLearner(VoxelSettings(), second, state, recipe)
    assert len(resumed.state_dict()["pool"]["errors"]) != len(state["pool"]["errors"])
    assert resumed.field.values.log_density.equal(learner.field.values.log_density)
    assert resumed.step(3, 0)["loss"].isfinite()


@pytest.mark.emulated
@pytest.mark.parametrize("model", MODELS)
def test_torchs_cache_is_released_once_outgrown_tables_are_free(model, monkeypatch):
    """Only then can it give their blocks back. A recording would keep them in use."""
    tables, released = [], set()

    def empty_cache():
        released.update(number for number, table in enumerate(tables) if table() is None)

    def largest_table():
        field = learner.field
        return (field.gaussians.sh_rest if model == "points" else field.values.features).untyped_storage()

    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    with emulate():
        learner = learner_of(model, CPU)
        for step in range(42):
            if not tables or tables[-1]() is not largest_table():
                tables.append(weakref.ref(largest_table()))
            learner.step(step, (step / 200) ** 0.5)
    assert len(tables) > 2 and released == set(range(len(tables) - 1))
