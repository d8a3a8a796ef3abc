import math

import pytest
import torch

from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.ranks import Ranks
from recon.kernels.workspace import Workspace
from recon.voxel import VoxelField
from recon.voxel.grid import Grid
from recon.voxel.rates import Rates
from recon.voxel.resampling import children, pruned, resampled, with_neighbours
from recon.voxel.trainer import TABLES, GridTrainer
from recon.voxel.tree import CORNERS
from tests.voxel.grids import make_space, random_values, row_positions, with_split

CPU = torch.device("cpu")


def test_cells_of_one_level_share_the_rows_of_their_common_corners():
    grid = random_values().grid
    positions, levels = row_positions(grid), grid.levels[grid.row_owners()[0]]
    assert torch.equal(
        positions[grid.corners],
        (grid.cells[:, None] + torch.tensor(CORNERS)) / 2 ** grid.levels[:, None, None],
    )
    assert len(torch.column_stack([positions, levels]).unique(dim=0)) == grid.rows
    again = Grid.of_cells(grid.space, grid.cells.flip(0).repeat(2, 1), grid.levels.flip(0).repeat(2))
    assert torch.equal(again.corners, grid.corners)


def test_halving_a_surface_takes_about_four_times_the_cells():
    space = make_space(size=(8, 8, 8))
    cells, counts = space.all_cells(), []
    grid = Grid.of_cells(space, cells[((cells + 0.5 - 16).norm(dim=1) - 11).abs() < 0.9])
    for scale in (1, 2, 4):
        distance = ((row_positions(grid) - 16.0).norm(dim=1, keepdim=True) - 11).abs()
        counts.append(len(grid))
        every = torch.arange(len(grid.bricks))
        grid = resampled(
            grid, grid.present, every, children(grid, every, grid.present, -distance * scale, -0.3)
        ).grid
    assert 3 < counts[2] / counts[1] < 5


def test_a_split_leaves_no_hole_and_keeps_the_rows_of_its_finer_neighbours():
    space = make_space(size=(2, 1, 1))
    half = with_split(Grid.of_cells(space, space.all_cells()), torch.tensor([0])).grid
    whole = with_split(half, torch.tensor([0]))
    assert len(whole.grid) == 2 * 8**3 and (whole.grid.levels == 1).all()
    is_fine = half.levels[half.row_owners()[0], None].float()
    assert whole(is_fine)[:, 0].equal((row_positions(whole.grid)[:, 0] <= 4).float())


def test_neighbours_reach_across_bricks():
    space = make_space(size=(2, 2, 2))
    grid = Grid.of_cells(space, space.all_cells())
    near = with_neighbours(grid, grid.in_bricks((grid.cells == 3).all(1)))
    assert near[grid.present].equal(((grid.cells - 3).abs() <= 1).all(1))


@pytest.mark.parametrize("change", ["prune", "split"])
def test_values_moments_counts_and_rates_move_with_the_grid(change):
    trainer = GridTrainer(random_values(splits=1), OptimizerSettings(), Rates())

    def ramp():
        return row_positions(trainer.grid).sum(1, keepdim=True) / 10 + 1

    def per_cell():
        return ramp() - math.log(2) * trainer.grid.levels[trainer.grid.row_owners()[0], None]

    trainer.counts = ramp()
    trainer.tables.set_multipliers(TABLES, ramp())
    trainer.sinks.density_gradient.copy_(ramp())
    trainer.step(False, Ranks(), Workspace(CPU))
    trainer.values.log_density.copy_(per_cell())
    grid = trainer.grid
    if change == "prune":
        trainer.resample(pruned(grid, grid.in_bricks(torch.arange(len(grid)) % 5 == 0)))
    else:
        trainer.resample(with_split(grid, torch.arange(0, len(grid.bricks), 3)))
    assert (len(trainer.grid) < len(grid)) == (change == "prune")
    torch.testing.assert_close(trainer.values.log_density, per_cell())
    moment = trainer.tables.state_dict()["params"]["density"]["state"]["exp_avg"] / (1 - Rates().beta1)
    for carried in (moment, trainer.counts, trainer.tables.multipliers("features")):
        torch.testing.assert_close(carried, ramp())


@pytest.mark.parametrize("level", [0, 14])
def test_stored_cells_must_lie_inside_their_level(level):
    state = VoxelField(random_values()).state_dict()
    assert VoxelField.from_state(state, CPU).state_dict()["levels"].equal(state["levels"])
    with pytest.raises(InputError, match="outside"):
        VoxelField.from_state(state | {"levels": torch.full_like(state["levels"], level)}, CPU)
