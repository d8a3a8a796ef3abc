import math

import pytest
import torch

from recon.field.optimizer_settings import OptimizerSettings
from recon.field.ranks import Ranks
from recon.kernels.workspace import Workspace
from recon.voxel.grid import CORNERS, Grid
from recon.voxel.rates import Rates
from recon.voxel.resampling import fitted, upsampled
from recon.voxel.trainer import GridTrainer
from tests.voxel.grids import make_space, random_values, row_positions


def world_positions(grid):
    inverse = grid.charts[0, :16].view(4, 4).inverse()
    return row_positions(grid).float() @ inverse[:3, :3].T + inverse[:3, 3]


def test_cells_share_the_rows_of_their_common_corners():
    grid = random_values().grid
    positions = row_positions(grid)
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
        distance = ((row_positions(grid) - 16.0 * scale).norm(dim=1, keepdim=True) - 11 * scale).abs()
        counts.append(len(grid.cells))
        grid, *_ = upsampled(grid, -distance, torch.ones(len(grid.cells)), -0.3, 10**9)
    assert 3 < counts[1] / counts[0] < 5


@pytest.mark.parametrize("factor", [1.05, 1.3, 1.5, 1.9, 2])
@pytest.mark.parametrize(("kind", "size"), [("bounded", (3, 5, 7)), ("unbounded", (6, 6, 9))])
def test_refining_by_any_factor_leaves_no_hole_and_keeps_values_in_place(kind, size, factor):
    space = make_space(kind, size=size)
    grid = Grid(space, space.all_cells())
    new, resample, length = upsampled(
        grid, torch.zeros(grid.rows, 1), torch.ones(len(grid.cells)), -1, 10**9, factor
    )
    assert torch.equal(new.cells, Grid(new.space, new.space.all_cells()).cells)
    assert length == pytest.approx(1 / factor, rel=0.15)
    shares = resample(row_positions(grid) / space.cells)
    assert ((shares - row_positions(new) / new.space.cells).abs() * space.cells).max() < 0.5


@pytest.mark.parametrize("change", ["prune", "upsample"])
def test_values_moments_counts_and_rates_move_with_the_grid(change):
    trainer = GridTrainer(random_values(), OptimizerSettings(), Rates())

    def ramp():
        return world_positions(trainer.grid).sum(1, keepdim=True) + 2

    trainer.set_counts(ramp())
    top = ramp().max()
    trainer.sinks.density_gradient.copy_(ramp())
    trainer.step(False, Ranks(), Workspace(torch.device("cpu")))
    trainer.values.log_density.copy_(ramp())
    if change == "prune":
        trainer.prune(torch.arange(len(trainer.grid.cells)) % 5 == 0)
    else:
        trainer.upsample(torch.ones(len(trainer.grid.cells)), 5000)
        assert len(trainer.grid.cells) == 5000
    moment = trainer.tables.state_dict()["params"]["density"]["state"]["exp_avg"] / (1 - Rates().beta1)
    density = trainer.values.log_density + (math.log(2) if change == "upsample" else 0)
    for carried in (density, moment, trainer.counts, top * trainer.tables.multipliers("features")):
        torch.testing.assert_close(carried, ramp(), atol=1e-4, rtol=0)
