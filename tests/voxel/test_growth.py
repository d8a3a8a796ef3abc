"""Where a grid starts, and where it gets finer."""

import math
from dataclasses import replace

import pytest
import torch

from recon.data.scene import Points
from recon.field.protocol import Job
from recon.voxel import VoxelLearner, VoxelSettings
from recon.voxel.counts import Sight
from recon.voxel.grid import Grid
from recon.voxel.refining import Refining
from tests.field.scenes import SMALL_GRID, ball_scene, fit
from tests.voxel.grids import make_space, random_values
from tests.voxel.recipes import voxel_recipe
from tests.voxel.test_bounds import SCENES


def levels_after(budget, error=(1, 3, 2), pixels=(99, 99, 99), width=(4, 4, 4)):
    """Of three full bricks in a row."""
    space = make_space(size=(3, 1, 1))
    grid = Grid.of_cells(space, space.all_cells())
    tables = {"log_density": torch.zeros(grid.rows, 1), "features": torch.zeros(grid.rows, 16)}
    values = replace(random_values(), grid=grid, **tables)
    sight = Sight(*(torch.tensor(column).float() for column in (error, pixels, width)))
    new = Refining().refined(values, grid.present, sight, budget).grid
    assert len(new) <= max(budget, len(grid))
    return new.levels[new.find(torch.tensor([[2.0, 2, 2], [6, 2, 2], [10, 2, 2]]))].tolist()


@pytest.mark.parametrize(
    ("budget", "levels"), [(0, [0, 0, 0]), (640, [0, 1, 0]), (1500, [0, 1, 1]), (math.inf, [1, 1, 1])]
)
def test_the_budget_goes_to_the_largest_errors(budget, levels):
    assert levels_after(budget) == levels


@pytest.mark.parametrize(
    "limit", [{"pixels": (99, 2, 99)}, {"width": (4, 0.5, 4)}], ids=["few photos", "small photos"]
)
def test_no_brick_is_split_beyond_what_the_photos_resolve(limit):
    assert levels_after(math.inf, **limit) == [1, 0, 1]


def test_a_grid_grows_to_the_size_in_the_settings_and_no_further():
    def cells(**settings):
        learner = VoxelLearner(
            VoxelSettings(**settings), Job(ball_scene(size=96), steps=240), recipe=SMALL_GRID
        )
        return len(fit(learner, 240).values.grid)

    assert 2000 < cells(max_voxels=3000) <= 3000 < cells(resolution=16) <= 24 * 16**2 < cells()


def test_with_points_nothing_is_sampled_between_them_and_the_cameras():
    scene = replace(
        SCENES["unbounded"],
        points=Points(0.02 * torch.randn(50, 3, generator=torch.Generator().manual_seed(0))),
    )
    for points, is_clear in ((scene.points, True), (None, False)):
        job = Job(replace(scene, points=points), steps=10)
        learner = VoxelLearner(VoxelSettings(far=0.7), job, recipe=voxel_recipe(coarse_resolution=36))
        assert (learner.field.render(scene.train[0].camera, (0, 0, 0)).alpha == 0).all() == is_clear


def test_a_scene_that_fills_its_photos_starts_with_a_far_background():
    field = VoxelLearner(VoxelSettings(), Job(SCENES["unbounded"], steps=10), recipe=SMALL_GRID).field
    seen = field.render(SCENES["unbounded"].train[0].camera, (0, 0, 0))
    assert seen.alpha.min() > 0.5 and seen.depth.min() > 2
