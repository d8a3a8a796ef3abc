import pytest
import torch

from recon.data.camera import Camera
from recon.data.scene import Photo, Scene, View
from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.kernels.workspace import Workspace
from recon.voxel import VoxelLearner, VoxelSettings
from recon.voxel import samples as s
from recon.voxel.counts import Sight
from recon.voxel.grid import Grid
from recon.voxel.marching import march
from recon.voxel.pixels import PixelPool, RaySampling
from recon.voxel.rates import Rates
from recon.voxel.samples import Rays, Stepping
from recon.voxel.scatter import Sinks, scatter
from recon.voxel.space import Space, box_frame
from recon.voxel.trainer import EMPTY
from tests.voxel.grids import row_positions, with_split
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


def grey_view(camera):
    return View.from_photo(
        str(camera.width), camera, Photo(torch.full((camera.height, camera.width, 3), 90, dtype=torch.uint8))
    )


def learner_of_the_cube(**settings):
    views = [grey_view(camera_up_to(edge)) for edge in EDGES]
    settings = VoxelSettings(kind="bounded", bounds=((-1, -1, -1), (1, 1, 1)), resolution=8, **settings)
    job = Job(Scene(views), steps=10, optimizer=OptimizerSettings(eps=1e-20))  # faint fog has tiny gradients
    return VoxelLearner(settings, job, recipe=voxel_recipe(samples=2000))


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


def test_rays_tell_how_many_views_see_a_wall_how_finely_and_that_none_sees_behind_it(backend):
    space = Space("bounded", box_frame(-torch.ones(3).double(), torch.ones(3).double()), 0.1, 1e3, (2, 2, 2))
    grid = Grid.of_cells(space, space.all_cells())
    grid = with_split(grid, torch.tensor([0])).grid
    log_density = torch.where(row_positions(grid)[:, 2:] >= 1, 5.0, EMPTY)
    views = [grey_view(camera_up_to(1.5))] * 3
    batch = PixelPool(views, range(3), grid.device, RaySampling()).draw(3000, 0, torch.ones(3))
    workspace, tallies = Workspace(grid.device), torch.zeros(len(grid), s.TALLY_SIZE)
    samples = march(
        grid,
        log_density,
        Rays(batch.origins, batch.directions, batch.offsets),
        Stepping(0.5, 0.01, 0.01),
        workspace,
    )
    sinks = Sinks(
        torch.zeros_like(log_density), None, None, tallies, torch.full((3000,), 0.5), batch.coverage
    )
    scatter(grid, samples, torch.zeros(len(samples)), None, sinks, workspace)

    sight, in_front = Sight.of(grid, tallies, 3 * 96**2 / 3000), grid.bricks[:, 2] == 0
    width = 8 / 2 ** grid.bricks[in_front, 3]  # a cell of level 0 is 0.25 wide, at 32 pixels a unit
    torch.testing.assert_close(sight.width[in_front], width, rtol=0.01, atol=0)
    torch.testing.assert_close(sight.views[in_front], torch.full_like(width, 3), rtol=0.25, atol=0)
    assert sight.views[~in_front].max() < 0.05 and sight.error.sum() == pytest.approx(
        0.5 * 3000 * 4 / 9, rel=0.05
    )


def test_a_grid_that_too_few_views_see_is_a_clear_error():
    with pytest.raises(InputError, match="min_views"):
        learner_of_the_cube(min_views=7)
