import pytest
import torch

from recon.data.camera import Camera
from recon.data.scene import Photo, Scene, View
from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.field.ranks import Ranks
from recon.voxel import VoxelLearner, VoxelSettings
from recon.voxel.counts import count_views
from recon.voxel.grid import Grid
from recon.voxel.rates import Rates
from recon.voxel.space import Space, box_frame
from recon.voxel.trainer import EMPTY
from tests.voxel.grids import row_positions
from tests.voxel.recipes import voxel_recipe

# A cube of 8³ cells from -1 to 1. From far below, each camera sees all of it left of one of these x.
EDGES = [-0.375, 0.125, 0.125, 0.625, 1.5, 1.5]


def camera_up_to(edge, height=-400.0):
    pose = torch.eye(4).double().numpy()
    pose[2, 3] = height
    return Camera(round((edge + 1.5) * 32), 96, -32 * height, -32 * height, 48.0, 48.0, pose)


def counts_by_hand(x):
    """A voxel's weight reaches one cell, 0.25, to each side of it."""
    return sum((x - 0.25 < edge).float() for edge in EDGES)


def learner_of_the_cube(**settings):
    cameras = map(camera_up_to, EDGES)
    views = [
        View.from_photo(str(i), c, Photo(torch.full((c.height, c.width, 3), 90, dtype=torch.uint8)))
        for i, c in enumerate(cameras)
    ]
    settings = VoxelSettings(kind="bounded", bounds=((-1, -1, -1), (1, 1, 1)), resolution=8, **settings)
    job = Job(Scene(views), steps=10, optimizer=OptimizerSettings(eps=1e-20))  # faint fog has tiny gradients
    return VoxelLearner(settings, job, recipe=voxel_recipe(coarse_samples=2000))


def test_rates_are_the_view_counts_and_voxels_of_two_views_are_frozen_empty(backend):
    learner = learner_of_the_cube(voxel_rate="coarse")
    values = learner.field.values
    counts = counts_by_hand(row_positions(values.grid)[:, :1] / 4 - 1)
    assert counts.unique().tolist() == [2, 3, 5, 6]
    torch.testing.assert_close(learner.field.multipliers, torch.where(counts > 2, counts / 6, 0))

    before = values.log_density.clone()
    learner.step(0, 0.0)
    moved = (values.log_density - before).abs() / Rates.coarse_density_rate
    assert (values.log_density[counts == 2] == EMPTY).all()
    for count in (3, 5, 6):  # Adam's first step is the rate itself
        assert float(moved[counts == count].max()) == pytest.approx(count / 6, rel=1e-2)


def test_a_view_does_not_count_behind_a_wall(backend):
    space = Space("bounded", box_frame(-torch.ones(3).double(), torch.ones(3).double()), 0.1, 1e3, (2, 2, 2))
    grid = Grid(space, space.all_cells())
    z = row_positions(grid)[:, 2:]
    counts = count_views(
        grid, [camera_up_to(1.5)] * 2, Ranks(), torch.where((z == 3) | (z == 4), 5.0, EMPTY), rays_a_cell=4
    )
    assert (counts[z <= 2] == 2).all() and not counts[z >= 5].any()


def test_a_grid_that_too_few_views_see_is_a_clear_error():
    with pytest.raises(InputError, match="min_views"):
        learner_of_the_cube(min_views=7)
