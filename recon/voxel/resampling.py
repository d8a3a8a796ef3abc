"""A new grid from an old one: cells are dropped, and bricks are split into eight."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recon.voxel.grid import BRICK_CORNERS, Grid, brick_order, corner_slots, corners_of
from recon.voxel.space import BRICK
from recon.voxel.tree import CORNERS


@dataclass(frozen=True)
class Resampling:
    grid: Grid
    sources: Tensor  # (rows,): each one's old row, or any if it is among the `halved`
    halved: Tensor  # (M,): the rows that only new cells have
    between: Tensor  # (M, 8): the old rows that each of those lies in the middle of

    def __call__(self, table: Tensor) -> Tensor:
        """(old rows, C) to (rows, C)."""
        result = table.index_select(0, self.sources)
        return result.index_copy_(0, self.halved, embedding_bag(self.between, table, mode="mean"))


def with_neighbours(grid: Grid, cells: Tensor) -> Tensor:
    """Grows a mask like `grid.present` by the cells that share a corner with it."""
    rows = torch.zeros(grid.rows + 1, dtype=torch.bool, device=grid.device)
    rows[((grid.brick_rows + 1) * corners_of(cells)).view(-1)] = True
    near = rows.index_select(0, grid.brick_rows.view(-1) + 1).view(-1, BRICK + 1, BRICK + 1, BRICK + 1)
    for axis in (1, 2, 3):
        near = near.narrow(axis, 0, BRICK) | near.narrow(axis, 1, BRICK)
    return near.reshape(-1, BRICK**3) & grid.present


def children(grid: Grid, bricks: Tensor, cells: Tensor, log_density: Tensor, least: float) -> Tensor:
    """(B, 8, 64): the eighths of these bricks' (B, 64) `cells` in which the log density reaches `least`."""
    corners = log_density[:, 0][grid.brick_rows[bricks]].view(-1, BRICK + 1, BRICK + 1, BRICK + 1)
    corners, present = corners.permute(1, 2, 3, 0).contiguous(), cells.T.reshape(BRICK, BRICK, BRICK, -1)
    for axis in range(3):
        middles = (corners.narrow(axis, 0, BRICK) + corners.narrow(axis, 1, BRICK)) / 2
        pairs = torch.stack([corners.narrow(axis, 0, BRICK), middles], axis + 1).flatten(axis, axis + 1)
        corners, present = (
            torch.cat([pairs, corners.narrow(axis, BRICK, 1)], axis),
            present.repeat_interleave(2, axis),
        )
    dense = corners >= least
    for axis in range(3):
        dense = dense.narrow(axis, 0, 2 * BRICK) | dense.narrow(axis, 1, 2 * BRICK)
    halves = (dense & present).view(2, BRICK, 2, BRICK, 2, BRICK, len(bricks))
    return halves.permute(6, 0, 2, 4, 1, 3, 5).reshape(len(bricks), 8, BRICK**3)


def pruned(grid: Grid, kept: Tensor) -> Resampling:
    return resampled(grid, kept, kept.new_zeros(0, dtype=torch.int64), kept.new_zeros(0, 8, BRICK**3))


def resampled(grid: Grid, kept: Tensor, split: Tensor, eighths: Tensor) -> Resampling:
    """Keeps the cells in a mask like `grid.present`, but gives the bricks in `split` their `eighths`."""
    whole = kept.any(1).index_fill_(0, split, False).nonzero()[:, 0]
    parents, octants = eighths.any(2).nonzero().unbind(1)
    offsets, present = grid.bricks.new_tensor(CORNERS), torch.cat([kept[whole], eighths[parents, octants]])
    parents = split[parents]
    halves = torch.cat([2 * grid.bricks[parents, :3] + offsets[octants], grid.bricks[parents, 3:] + 1], 1)
    bricks = torch.cat([grid.bricks[whole], halves])
    order = brick_order(bricks)
    new = Grid(grid.space, bricks[order], present[order])
    whole_rows, half_rows = new.brick_rows[order.argsort()].split([len(whole), len(halves)])

    # Unused corners write to a spare last row. A row that an old cell has keeps its values.
    sources = bricks.new_full((new.rows + 1,), -1)
    sources[whole_rows] = grid.brick_rows[whole]
    halved = (sources[:-1] < 0).nonzero()[:, 0]
    owners = torch.empty_like(sources)
    owners[half_rows.view(-1)] = torch.arange(half_rows.numel(), dtype=torch.int32, device=grid.device)
    owners = owners[halved]
    half, corner = owners // len(BRICK_CORNERS), owners % len(BRICK_CORNERS)
    doubled = BRICK * offsets[:, None] + BRICK_CORNERS.to(offsets)
    around = corner_slots((doubled[:, :, None] + offsets) >> 1)  # by octant and corner
    slots = around[octants[half], corner].add_(parents[half, None].int() * len(BRICK_CORNERS))
    between = grid.brick_rows.view(-1).index_select(0, slots.view(-1)).view(-1, 8)
    return Resampling(new, sources[:-1].clamp_(min=0), halved, between)
