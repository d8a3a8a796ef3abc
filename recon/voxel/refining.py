"""Which cells go and which bricks are split, by what rays have told of them."""

import math
from dataclasses import dataclass

from torch import Tensor

from recon.voxel import samples as s
from recon.voxel.counts import Sight
from recon.voxel.grid import Grid
from recon.voxel.resampling import Resampling, children, resampled, with_neighbours
from recon.voxel.values import GridValues


@dataclass(frozen=True)
class Refining:
    least_usage: float = 0.035  # of a cell that stays, with its neighbours: the sum of its samples' weights
    least_density: float = 5e-4  # of a new cell
    least_width: float = 1.0  # in pixels, of the cells of a brick that is split,
    least_pixels: float = 20  # and how many of all the photos' show each
    deepest: float = math.inf  # level

    def kept(self, grid: Grid, tallies: Tensor) -> Tensor:
        """A mask like `grid.present`."""
        return with_neighbours(grid, grid.in_bricks(tallies[:, s.USAGE] > self.least_usage))

    def refined(self, values: GridValues, kept: Tensor, sight: Sight, budget: float) -> Resampling:
        """Splits bricks with the most error for each cell first, and the coarse ones among those."""
        grid, counts = values.grid, kept.sum(1)
        can_split = (sight.width > self.least_width) & (sight.pixels > self.least_pixels) & (counts > 0)
        can_split &= grid.bricks[:, 3] < min(self.deepest, grid.space.deepest)
        worth = sight.error * sight.width.clamp(max=32) / counts.clamp(min=8)
        best = worth.argsort(descending=True, stable=True)
        best, room = best[can_split[best]], budget - int(counts.sum())
        best = best[3 * counts[best].cumsum(0) <= room]  # no more than a flat surface would let in
        eighths = children(grid, best, kept[best], values.log_density, math.log(self.least_density))
        fitting = int(((eighths.sum((1, 2)) - counts[best]).clamp(min=0).cumsum(0) <= room).sum())
        return resampled(grid, kept, best[:fitting], eighths[:fitting])
