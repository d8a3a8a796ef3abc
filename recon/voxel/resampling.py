"""New grids from old: pruning, tighter bounds and upsampling."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from recon.voxel.grid import CORNERS, Grid, dilated
from recon.voxel.reference import trilinear_weights
from recon.voxel.space import Space, box_frame, size_for

Resampler = Callable[[Tensor], Tensor]  # from (old rows, C) to (new rows, C)


def pruned(grid: Grid, keep: Tensor) -> tuple[Grid, Tensor]:
    """The grid of the cells in the mask, and the old row of each of its rows."""
    new = Grid(grid.space, grid.cells[keep])
    cells, corners = new.row_owners()
    return new, grid.corners[keep][cells, corners].long()


def fitted(grid: Grid, occupied: Tensor, usage: Tensor, resolution: float) -> tuple[Grid, Resampler, float]:
    """A grid of this resolution around the occupied cells, with its resampler and its cells' length in
    old ones."""
    space, old_size = grid.space, grid.space.cells.double()
    mask = torch.zeros(*space.cells.tolist(), dtype=torch.bool, device=grid.device)
    mask[grid.cells[occupied].unbind(1)] = True
    low, high = torch.zeros(3, dtype=torch.float64), old_size
    if space.kind == "bounded":
        low = (grid.cells[occupied].amin(0).cpu() - 1.0).double().clamp(min=0)
        high = (grid.cells[occupied].amax(0).cpu() + 2.0).double().minimum(old_size)
        resolution *= min(float(((high - low) / _core_sides(grid, usage)).prod()) ** (1 / 3), 2)
    frame = box_frame(2 * low / old_size - 1, 2 * high / old_size - 1) @ space.frame
    new_space: Space = replace(space, frame=frame, size=size_for(space.kind, high - low, resolution))

    scale, offset = ((high - low) / new_space.cells).float().to(grid.device), low.float().to(grid.device)
    cells = new_space.all_cells().to(grid.device)
    parents = ((cells + 0.5) * scale + offset).int()
    new = Grid(new_space, cells[dilated(mask)[parents.unbind(1)] & (grid.find(parents) >= 0)])
    return new, _resampler(grid, new, scale, offset), float(scale.mean())


def _core_sides(grid: Grid, usage: Tensor) -> Tensor:
    """The sides of the box that holds nearly all that rays hit. A stray cell far away must not coarsen
    the grid."""
    sides = []
    for axis in range(3):
        shares = grid.cells[:, axis].cpu().bincount(usage.cpu().double() + 1e-12).cumsum(0)
        sides.append(((shares > 1e-3 * shares[-1]) & (shares < (1 - 1e-3) * shares[-1])).sum() + 3)
    return torch.stack(sides)


def with_neighbours(grid: Grid, cells: Tensor) -> Tensor:
    """Grows a mask of cells by those that share a corner with it."""
    rows = torch.zeros(grid.rows, dtype=torch.bool, device=grid.device)
    for corner in grid.corners[cells].T:
        rows[corner] = True
    return torch.cat([rows[corners].any(1) for corners in grid.corners.split(1 << 18)])


def upsampled(
    grid: Grid, log_density: Tensor, usage: Tensor, min_log_density: float, most: int, factor: float = 2
) -> tuple[Grid, Resampler, float]:
    """A grid that is finer by a factor from 1 to 2, with its resampler and its cells' length in old ones.

    A new cell is judged by the eighth of an old one that holds its centre. Those in which the density passes
    a minimum are kept, and of those the `most` most used.
    """
    space, corners = grid.space.refined(factor), torch.tensor(CORNERS, dtype=torch.int32, device=grid.device)
    scale = (grid.space.cells / space.cells).to(grid.device)
    weights = trilinear_weights((corners[:, None] + corners).flatten(0, 1) / 2).T
    peaks = torch.cat(
        [(log_density[rows, 0] @ weights).view(-1, 8, 8).amax(2) for rows in grid.corners.split(1 << 17)]
    )
    children = [_cells_by_half(int(count), length) for count, length in zip(space.cells, scale, strict=True)]
    for axis, by_half in enumerate(children):
        peaks[(by_half < 0)[2 * grid.cells[:, axis, None] + corners[:, axis]]] = -math.inf
    parents, eighths = (peaks >= min(min_log_density, float(peaks.max()))).nonzero().unbind(1)
    if len(parents) > most:
        opacity = (peaks[parents, eighths] - math.log(factor)).sigmoid()
        best = (usage[parents] * opacity).topk(most, sorted=False).indices
        parents, eighths = parents[best], eighths[best]
    halves = 2 * grid.cells[parents] + corners[eighths]
    new = Grid(space, torch.stack([by_half[halves[:, axis]] for axis, by_half in enumerate(children)], 1))
    return new, _resampler(grid, new, scale, corners.new_zeros(3)), float(scale.mean())


def _cells_by_half(count: int, length: Tensor) -> Tensor:
    """Along one axis, the new cell whose centre lies in each half of an old cell, or -1."""
    cells = torch.arange(count, dtype=torch.int32, device=length.device)
    by_half = cells.new_full((2 * count,), -1)
    by_half[((cells + 0.5) * length * 2).int()] = cells
    return by_half


def _resampler(old: Grid, new: Grid, scale: Tensor, offset: Tensor) -> Resampler:
    """Trilinear, where old coordinates are new ones × scale + offset and each new cell's centre lies in
    an old cell."""
    cells, corners = new.row_owners()
    steps, run = torch.tensor(CORNERS, device=old.device), 1 << 18
    rows = cells.new_empty(new.rows, 8)
    weights = torch.empty(new.rows, 8, device=old.device)
    for first in range(0, new.rows, run):
        part = slice(first, first + run)
        owners = new.cells[cells[part]]
        parents = ((owners + 0.5) * scale + offset).int()
        rows[part] = old.corners[old.find(parents)]
        weights[part] = trilinear_weights(
            ((owners + steps[corners[part]]) * scale + offset - parents).clamp(0, 1)
        )
    return lambda table: torch.nn.functional.embedding_bag(
        rows, table, mode="sum", per_sample_weights=weights
    )
