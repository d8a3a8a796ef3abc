import math

import pytest
import torch

from recon.field.optimizer import OptimizerSettings
from recon.field.team import Team
from recon.kernels.workspace import Workspace
from recon.voxel.grid import CORNERS, Grid
from recon.voxel.lattice import Lattice
from recon.voxel.recipe import Recipe
from recon.voxel.refine import fitted, upsampled
from tests.voxel.volumes import make_space, random_volume


def world_positions(grid):
    inverse = grid.charts[0, :16].view(4, 4).inverse()
    return grid.row_positions().float() @ inverse[:3, :3].T + inverse[:3, 3]


def test_cells_share_the_rows_of_their_common_corners():
    grid = random_volume().grid
    positions = grid.row_positions()
    assert torch.equal(
        positions[grid.corners], grid.cells[:, None] + torch.tensor(CORNERS, dtype=torch.int32)
    )
    assert len(positions.unique(dim=0)) == grid.rows
    assert torch.equal(Grid(grid.space, grid.cells.flip(0).repeat(2, 1)).corners, grid.corners)


def test_fitting_tightens_the_bounds_and_keeps_values_in_place():
    space = make_space(size=(4, 4, 4))
    grid = Grid(space, space.all_cells())
    occupied = ((grid.cells >= 5) & (grid.cells < 9)).all(1)
    new, resample, _ = fitted(grid, occupied, occupied.float(), 12)
    extent = world_positions(new).aminmax(dim=0)
    torch.testing.assert_close(extent.max - extent.min, torch.tensor([0.9, 0.9, 1.1]) * 6 / 16)
    torch.testing.assert_close(resample(world_positions(grid)), world_positions(new), atol=1e-4, rtol=0)


def test_doubling_a_surface_takes_about_four_times_the_cells():
    space = make_space(size=(8, 8, 8))
    cells, counts = space.all_cells(), []
    grid = Grid(space, cells[((cells + 0.5 - 16).norm(dim=1) - 11).abs() < 0.9])
    for scale in (1, 2):
        distance = ((grid.row_positions() - 16.0 * scale).norm(dim=1, keepdim=True) - 11 * scale).abs()
        counts.append(len(grid.cells))
        grid, _ = upsampled(grid, -distance, torch.ones(len(grid.cells)), -0.3, 10**9)
    assert 3 < counts[1] / counts[0] < 5


@pytest.mark.parametrize("change", ["prune", "upsample"])
def test_values_moments_counts_and_rates_move_with_the_grid(change):
    lattice = Lattice(random_volume(), OptimizerSettings(), Recipe())

    def ramp():
        return world_positions(lattice.grid).sum(1, keepdim=True) + 2

    lattice.set_counts(ramp())
    top = ramp().max()
    lattice.sinks.density_gradient.copy_(ramp())
    lattice.step(None, 1.0, False, Team(), Workspace(torch.device("cpu")))
    lattice.volume.log_density.copy_(ramp())
    if change == "prune":
        lattice.prune(torch.arange(len(lattice.grid.cells)) % 5 == 0)
    else:
        lattice.upsample(torch.ones(len(lattice.grid.cells)), 5000)
        assert len(lattice.grid.cells) == 5000
    moment = lattice.tables.state_dict()["params"]["density"]["state"]["exp_avg"] / (1 - Recipe().beta1)
    density = lattice.volume.log_density + (math.log(2) if change == "upsample" else 0)
    for carried in (density, moment, lattice.counts, top * lattice.tables.multipliers("features")):
        torch.testing.assert_close(carried, ramp(), atol=1e-4, rtol=0)
