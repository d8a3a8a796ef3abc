"""The surface of a grid whose density is known."""

from dataclasses import replace

import pytest
import torch

from recon.data.camera import Camera
from recon.voxel import VoxelField
from recon.voxel.grid import Grid
from recon.voxel.samples import Stepping
from recon.voxel.space import chart_parts, owning_charts
from tests.voxel.grids import make_space, random_values, row_positions, with_split

CAMERA = Camera.look_at((0.05, 0.1, -0.9), (0, 0.05, 0), (0, 1, 0), 9, 8, 15)
NORMAL = torch.nn.functional.normalize(torch.tensor([0.3, -0.4, -1.0]), dim=0)


def wall(kind, haze=-20.0):
    """Through the origin. Its log density rises by 100 for each unit of length."""
    space = make_space(kind, (6, 6, 6))
    cells = space.all_cells()
    grid = Grid.of_cells(space, cells[owning_charts(space.charts(), cells) == 0])
    grid = with_split(grid, torch.arange(len(grid.bricks))).grid
    places = torch.nn.functional.pad(row_positions(grid).float(), (0, 1), value=1)
    points = places @ chart_parts(grid.charts)[0][0].inverse().T
    log_density = (-100 * (points[:, :3] / points[:, 3:]) @ NORMAL).clamp(haze, 50)[:, None]
    small = random_values(shading="diffuse", size=(1, 1, 1), splits=0)
    features, stepping = torch.zeros(grid.rows, 4), Stepping(0.25, 1e-4, 1e-3)
    return VoxelField(
        replace(small, grid=grid, log_density=log_density, features=features, stepping=stepping)
    )


def heights(depth):
    origins, directions = CAMERA.rays()
    return (origins + depth[..., None] * directions) @ NORMAL


@pytest.mark.parametrize("kind", ["bounded", "forward", "unbounded"])
def test_a_slanted_wall_is_flat_to_far_under_a_step_and_has_its_normal(backend, kind):
    field = wall(kind)
    surface = field.render_surface(CAMERA)
    assert heights(surface.depth).abs().max() < 0.02 and heights(surface.depth).std() < 0.002
    assert (surface.normals @ NORMAL).min() > 0.998
    torch.testing.assert_close(surface.alpha, field.render(CAMERA, (0, 0, 0)).alpha)


def test_haze_moves_the_mean_depth_and_not_the_surface(backend):
    field = wall("bounded", haze=-4.9)
    assert heights(field.render(CAMERA, (0, 0, 0)).depth).min() > 0.03
    assert heights(field.render_surface(CAMERA).depth).abs().max() < 0.015


def test_haze_alone_has_no_surface(backend):
    field = wall("bounded")
    field.values.log_density.fill_(-4.5)
    surface = field.render_surface(CAMERA)
    assert surface.alpha.min() > 0.2 and not (surface.depth.any() or surface.normals.any())
