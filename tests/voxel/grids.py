"""Small grids and rays for the marcher's tests."""

import torch

from recon.voxel.grid import Grid
from recon.voxel.resampling import children, resampled
from recon.voxel.samples import Rays, Stepping
from recon.voxel.shading import CHANNELS, initial_network
from recon.voxel.space import Space, box_frame
from recon.voxel.tree import CORNERS
from recon.voxel.values import GridValues


def make_space(kind="bounded", size=(6, 3, 9)):
    low, high = torch.tensor([[-0.5, -0.4, -0.6], [0.4, 0.5, 0.5]], dtype=torch.float64)
    if kind != "forward":
        return Space(kind, box_frame(low, high), 0.1, 50.0, size)
    low[2], high[2] = -1 / 0.5, -1 / 50
    divide = torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, -1], [0, 0, 1, 1]], dtype=torch.float64)
    return Space(kind, box_frame(low, high) @ divide, 0.1, 50.0, size)


def with_split(grid, bricks, octants=True):
    halves = children(grid, bricks, grid.present[bricks], torch.zeros(grid.rows, 1), 0)
    return resampled(grid, grid.present, bricks, halves & octants)


def random_values(kind="bounded", shading="samples", size=(6, 3, 9), brick_share=0.3, width=32, splits=2):
    generator = torch.Generator().manual_seed(0)
    space = make_space(kind, size)
    cells = space.all_cells()
    bricks = torch.rand(size, generator=generator) < brick_share
    grid = Grid.of_cells(
        space, cells[bricks[(cells // 4).unbind(1)] & (torch.rand(len(cells), generator=generator) < 0.7)]
    )
    for _ in range(splits):
        split = (torch.rand(len(grid.bricks), generator=generator) < 0.15).nonzero()[:, 0]
        grid = with_split(grid, split, torch.rand(len(split), 8, 1, generator=generator) < 0.6).grid
    log_density = 4 * torch.randn(grid.rows, 1, generator=generator) - 2
    features = torch.randn(grid.rows, CHANNELS[shading], generator=generator)
    network = initial_network(width, generator)
    network[-4:] *= 10
    return GridValues(grid, log_density, features, network, shading, Stepping(0.7, 0.01, 0.02))


def random_rays(count):
    generator = torch.Generator().manual_seed(1)
    origins = 0.2 * torch.randn(count, 3, generator=generator) - torch.tensor([0, 0, 0.9])
    directions = 0.3 * torch.randn(count, 3, generator=generator) - origins
    directions[::7, :2] = 0  # along an axis
    directions[3::11] *= -1  # away
    return Rays(origins, directions, torch.rand(count, generator=generator))


def row_positions(grid):
    """(rows, 3), in cells of level 0."""
    cells, corners = grid.row_owners()
    return (grid.cells[cells] + grid.cells.new_tensor(CORNERS)[corners]) / 2 ** grid.levels[cells, None]
