"""Sizes and schedules follow the work that a run does."""

from dataclasses import replace

import pytest

from recon.field.protocol import Job
from recon.learning.schedule import expected_batches
from recon.points.budget import BYTES_A_POINT, Budget, BudgetRule
from recon.voxel.recipe import Recipe as VoxelRecipe
from recon.voxel.work import Work
from tests.field.scenes import ball_scene

LENGTHS = (1000, 10_000, 100_000, 1_000_000)


@pytest.fixture(scope="module")
def job():
    return Job(ball_scene(1, size=1200), steps=1)


def with_memory(monkeypatch, gigabytes):
    monkeypatch.setattr("recon.learning.memory.usable_bytes", lambda _: gigabytes * 2**30)


@pytest.mark.parametrize("steps_a_second", [2, 50, 1000])
def test_a_time_limit_is_turned_into_steps_by_the_pace_so_far(steps_a_second):
    job, steps = Job(ball_scene(1), seconds=3600, batches_per_step=2), 3600 * steps_a_second
    assert expected_batches(job, 2000, 2000 / steps) == pytest.approx(2 * steps, rel=0.1)


def test_the_nearer_of_two_limits_decides():
    job = Job(ball_scene(1), steps=5000, seconds=60)
    assert expected_batches(job, 1000, 0.2) == pytest.approx(5000, rel=0.01)
    assert expected_batches(job, 1000, 0.5) == pytest.approx(2000, rel=0.01)


def test_the_point_budget_rises_to_millions_and_stops_at_half_the_memory(job, monkeypatch):
    job = replace(job, scene=replace(job.scene, train=job.scene.train * 100))

    def budgets(gigabytes):
        with_memory(monkeypatch, gigabytes)
        return [Budget(job, None, BudgetRule()).for_length(batches / 3000) for batches in LENGTHS]

    roomy = budgets(80)
    assert roomy == sorted(set(roomy)) and roomy[-1] > 3e6
    assert budgets(2) == [min(budget, 2**30 // BYTES_A_POINT) for budget in roomy]


def test_a_grid_that_slows_a_timed_run_down_keeps_the_rates_of_the_steps_that_it_takes():
    planned, as_taken = (
        VoxelRecipe().for_work(Work(batches, 1, 10**6)).decay for batches in (90_000, 15_000)
    )
    rate = planned.factor(0.2, 15_000, is_fine=True)
    assert rate == as_taken.factor(0.2, 15_000, is_fine=True) > planned.factor(0.2, 90_000, is_fine=True)
