"""The sparse grid: which cells exist, and which row of values each of their corners has.

Cells lie in bricks of 4³. Each brick has a level, and each level halves the cells. Only cells of one level
share corners.
"""

from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recon.cpu.memory import on_huge_pages
from recon.kernels.structs import Arguments, pack
from recon.voxel.space import BRICK, Space, chart_parts, owning_charts
from recon.voxel.tree import CORNERS, Tree

IN_BRICK = torch.cartesian_prod(*[torch.arange(BRICK, dtype=torch.int32)] * 3)  # of its cells
BRICK_CORNERS = torch.cartesian_prod(*[torch.arange(BRICK + 1, dtype=torch.int32)] * 3)
NUDGE = 5e-7  # of the grid's longest side


class Grid:
    """Built from its cells alone, so no stored index can lead a kernel astray."""

    def __init__(self, space: Space, bricks: Tensor, present: Tensor) -> None:
        """`bricks` is (B, 4) int32: each one's place on its level, and that level. They are distinct and in
        `brick_order`. `present` is (B, 64): the cells of each."""
        self.space, self.device, self.bricks, self.present = space, bricks.device, bricks, present
        self.brick_rows, self.rows = _numbered_corners(bricks, present)  # (B, 125), with -1 where no cell is
        self.owners, slots = present.nonzero().int().unbind(1)  # each cell's brick
        firsts = self.owners * len(BRICK_CORNERS) + corner_slots(IN_BRICK).to(self.device)[slots]
        self.corners = on_huge_pages(bricks.new_empty(len(firsts), 8))
        for corner, offset in enumerate(corner_slots(torch.tensor(CORNERS)).tolist()):
            self.corners[:, corner] = self.brick_rows.view(-1)[offset:].index_select(0, firsts)

    @classmethod
    def of_cells(cls, space: Space, cells: Tensor, levels: Tensor | None = None) -> Self:
        """`cells` is (N, 3) int32, inside the space, in any order; repeats are dropped."""
        places = torch.nn.functional.pad(cells >> 2, (0, 1))
        places[:, 3] = 0 if levels is None else levels
        keys, numbers = _keys(places).unique(return_inverse=True)
        bricks = places.new_empty(len(keys), 4)
        bricks[numbers] = places
        present = torch.zeros(len(keys), BRICK**3, dtype=torch.bool, device=cells.device)
        present[numbers, _cell_slots(cells)] = True
        return cls(space, bricks, present)

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def cells(self) -> Tensor:
        """(N, 3): each one's place on its level."""
        return BRICK * self.bricks[self.owners, :3] + IN_BRICK.to(self.device)[self.present.nonzero()[:, 1]]

    @property
    def levels(self) -> Tensor:
        return self.bricks[self.owners, 3]

    @cached_property
    def cell_charts(self) -> Tensor:
        """(N,): the number of each cell's chart."""
        runs = (self.cells / 2 ** self.levels[:, None]).split(1 << 18)
        return torch.cat([owning_charts(self.charts, places).int() for places in runs])

    def in_bricks(self, cells: Tensor) -> Tensor:
        """A mask of cells, laid out as `present` is."""
        return torch.zeros_like(self.present).masked_scatter_(self.present, cells)

    def brick_sums(self, values: Tensor) -> Tensor:
        """(cells, C) to (bricks, C), with the same bits in each process."""
        counts = self.present.sum(1)
        cells = torch.arange(len(self), device=self.device)
        return torch.nn.functional.embedding_bag(cells, values, counts.cumsum(0) - counts, mode="sum")

    def on_rows(self, values: Tensor) -> Tensor:
        """(bricks,) to (rows, 1). A row that bricks share gets their largest value."""
        largest = values.new_zeros(self.rows + 1)
        for rows, part in zip(self.brick_rows.split(1 << 13), values.split(1 << 13), strict=True):
            spread = part[:, None].expand_as(rows).flatten()
            largest.scatter_reduce_(0, rows.flatten().long().add_(1), spread, "amax")
        return largest[1:, None].clone()

    def cell_numbers(self, bricks: Tensor, cells: Tensor) -> Tensor:
        """Of (N, 3) places in the `bricks`, or -1 where there is no cell."""
        return self._numbers[bricks, _cell_slots(cells)]

    def find(self, places: Tensor) -> Tensor:
        """The numbers of the cells at (N, 3) places inside the space, in cells of level 0, or -1."""
        bricks, levels = self.tree.find(places / BRICK)
        found, cells = torch.full_like(bricks, -1), (places * 2 ** levels[:, None]).int()
        found[bricks >= 0] = self.cell_numbers(bricks[bricks >= 0], cells[bricks >= 0])
        return found

    def locate(self, points: Tensor) -> Tensor:
        """The numbers of the cells that hold these world points, leaving out points in no cell."""
        matrices, low, high = chart_parts(self.charts)
        mapped = torch.nn.functional.pad(points, (0, 1), value=1) @ matrices.mT
        places = mapped[..., :3] / mapped[..., 3:]
        owned = (mapped[..., 3:] > 0) & (places >= low[:, None]) & (places < high[:, None])
        cells = self.find(places[owned.all(2)])
        return cells[cells >= 0]

    def world_points(self, places: Tensor, charts: Tensor) -> Tensor:
        """Of (..., N, 3) places, in cells of level 0, through the charts of these (N,) numbers."""
        inverses = chart_parts(self.charts)[0].cpu().double().inverse().to(places)
        found = torch.empty_like(places)
        for number, inverse in enumerate(inverses):
            world = places[..., charts == number, :] @ inverse[:, :3].T + inverse[:, 3]
            # The outermost corners are at infinity.
            found[..., charts == number, :] = world[..., :3] / world[..., 3:].clamp_min(1e-6)
        return found

    def row_owners(self) -> tuple[Tensor, Tensor]:
        """For each row, a cell that it belongs to, and which of that cell's corners it is."""
        owners = torch.empty(self.rows, dtype=torch.int32, device=self.device)
        first = torch.arange(len(self), dtype=torch.int32, device=self.device) * 8
        for corner in range(8):
            owners[self.corners[:, corner]] = first + corner
        return owners >> 3, owners & 7

    @cached_property
    def _numbers(self) -> Tensor:
        return _numbered(self.present.view(-1)).view_as(self.present)

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.space.size, self.bricks)

    @cached_property
    def charts(self) -> Tensor:
        """Those that have cells, or else the first."""
        charts = self.space.charts().to(self.device)
        _, lows, highs = chart_parts(charts)
        sides = BRICK / 2 ** self.bricks[:, 3:]
        starts = self.bricks[:, None, :3] * sides[:, None]
        used = ((starts < highs) & (starts + sides[:, None] > lows)).all(2).any(0)
        return charts[used] if used.any() else charts[:1]

    @cached_property
    def arguments(self) -> Arguments:
        bits = 1 << torch.arange(8, dtype=torch.uint8, device=self.device)
        masks = (self.present.view(-1, 8) * bits).sum(1, dtype=torch.uint8).view(torch.int64)
        counts = self.present.sum(1)
        return pack(
            "GridArgs",
            self.device,
            charts=self.charts,
            entries=self.tree.entries,
            brick_cells=torch.stack([masks, counts.cumsum(0) - counts], 1),
            corners=self.corners,
            chart_count=len(self.charts),
            size=self.space.size,
            top_level=self.tree.top_level,
            deepest=self.tree.deepest,
            nudge=self.nudge,
        )

    @property
    def nudge(self) -> float:
        return NUDGE * BRICK * max(self.space.size)


def brick_order(bricks: Tensor) -> Tensor:
    return _keys(bricks).argsort()


def corner_slots(places: Tensor) -> Tensor:
    """(..., 3) places of corners in a brick, to their columns in `brick_rows`."""
    return (places[..., 0] * (BRICK + 1) + places[..., 1]) * (BRICK + 1) + places[..., 2]


def corners_of(cells: Tensor) -> Tensor:
    """(B, 64) to (B, 125): the corners that the cells of a mask have."""
    mask = cells.view(-1, BRICK, BRICK, BRICK)
    for axis in (3, 2, 1):
        edge = torch.zeros_like(mask.narrow(axis, 0, 1))
        mask = torch.cat([mask, edge], axis) | torch.cat([edge, mask], axis)
    return mask.flatten(1)


def _numbered_corners(bricks: Tensor, present: Tensor) -> tuple[Tensor, int]:
    """A corner is numbered with the brick whose first cell's side it lies on, which need not exist."""
    offsets = torch.nn.functional.pad(bricks.new_tensor(CORNERS), (0, 1))
    keys, homes = (_keys(bricks)[:, None] + _keys(offsets)).unique(return_inverse=True)
    places, used = BRICK_CORNERS.to(bricks.device), corners_of(present)
    x, y, z = (places >> 2).unbind(1)
    slots = (homes.int() * BRICK**3)[:, x << 2 | y << 1 | z].add_(_cell_slots(places) + 1).mul_(used).view(-1)
    taken = torch.zeros(len(keys) * BRICK**3 + 1, dtype=torch.bool, device=bricks.device)
    taken[slots] = True
    taken[0] = False  # where the unused corners point
    return _numbered(taken).index_select(0, slots).view_as(used), int(taken.sum())


def _keys(bricks: Tensor) -> Tensor:
    x, y, z, level = bricks.long().unbind(1)
    return level << 48 | x << 32 | y << 16 | z


def _cell_slots(cells: Tensor) -> Tensor:
    x, y, z = (cells & 3).unbind(-1)
    return x << 4 | y << 2 | z


def _numbered(mask: Tensor) -> Tensor:
    return mask.cumsum(0, dtype=torch.int32).mul_(mask).sub_(1)
