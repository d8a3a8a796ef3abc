"""The sparse grid: which cells exist, and which row of values each of their corners has."""

import math
from functools import cached_property

import torch
from torch import Tensor

from recon.cpu.memory import on_huge_pages
from recon.kernels.structs import Arguments, pack
from recon.voxel.space import BRICK, Space, chart_parts

CORNERS = [(x, y, z) for x in (0, 1) for y in (0, 1) for z in (0, 1)]
MAX_DISTANCE = 12  # in bricks


class Grid:
    """Built from a list of cells alone, so no stored index can lead a kernel astray."""

    def __init__(self, space: Space, cells: Tensor) -> None:
        """`cells` is (N, 3) int32, inside the space, in any order; repeats are dropped."""
        self.space, self.device = space, cells.device
        self._cell_table = _Table(space.size, cells, [(0, 0, 0)])
        self.cells = cells.new_empty(self._cell_table.count, 3)  # sorted by brick
        self.cells[self._cell_table.find(cells)] = cells
        self._brick_cells, self._bricks = self._cell_table.masks(), self._cell_table.bricks
        corner_table = _Table(tuple(side + 1 for side in space.size), self.cells, CORNERS)
        self.rows = corner_table.count
        self.corners = on_huge_pages(cells.new_empty(len(self.cells), 8))
        for corner, offset in enumerate(CORNERS):
            self.corners[:, corner] = corner_table.find(self.cells + cells.new_tensor(offset))

    def find(self, cells: Tensor) -> Tensor:
        """Each cell's number, or -1 if the grid lacks it."""
        limit = self.space.cells.to(self.device)
        inside = ((cells >= 0) & (cells < limit)).all(1)
        return torch.where(inside, self._cell_table.find(cells * inside[:, None]), -1)

    def locate(self, points: Tensor) -> Tensor:
        """The numbers of the cells that hold these world points, leaving out points in no cell."""
        matrices, low, high = chart_parts(self.charts)
        mapped = torch.nn.functional.pad(points, (0, 1), value=1) @ matrices.mT
        places = mapped[..., :3] / mapped[..., 3:]
        owned = (mapped[..., 3:] > 0) & (places >= low[:, None]) & (places < high[:, None])
        cells = self.find(places[owned.all(2)].int())
        return cells[cells >= 0]

    def row_owners(self) -> tuple[Tensor, Tensor]:
        """For each row, a cell that it belongs to, and which of that cell's corners it is."""
        owners = torch.empty(self.rows, dtype=torch.int32, device=self.device)
        first = torch.arange(len(self.cells), dtype=torch.int32, device=self.device) * 8
        for corner in range(8):
            owners[self.corners[:, corner]] = first + corner
        return owners >> 3, owners & 7

    @cached_property
    def charts(self) -> Tensor:
        return self.space.charts().to(self.device)

    @cached_property
    def arguments(self) -> Arguments:
        return pack(
            "GridArgs",
            self.device,
            charts=self.charts,
            bricks=torch.where(self._bricks >= 0, self._bricks, -_distances(self._bricks >= 0)),
            brick_cells=self._brick_cells,
            corners=self.corners,
            chart_count=len(self.charts),
            size=self.space.size,
        )


class _Table:
    """Numbers a set of grid points brick by brick, in linear time: the set is `points` plus each offset."""

    def __init__(self, size: tuple[int, ...], points: Tensor, offsets: list[tuple[int, int, int]]) -> None:
        self._size = size
        used = torch.zeros(math.prod(size), dtype=torch.bool, device=points.device)
        for offset in offsets:
            used[self._brick_of(points + points.new_tensor(offset))] = True
        self.bricks = _numbered(used).view(size)
        # One spare brick at the end, all absent, is what a missing brick's -1 finds.
        present = used.new_zeros(int(used.sum()) + 1, BRICK**3)
        for offset in offsets:
            present.view(-1)[self._slot_of(points + points.new_tensor(offset))] = True
        self._numbers = _numbered(present.view(-1))
        self.count = int(present.sum())

    def find(self, points: Tensor) -> Tensor:
        return self._numbers[self._slot_of(points)]

    def masks(self) -> Tensor:
        """(bricks + 1, 2) int64: the bits of each brick's points, and the number of its first."""
        present = self._numbers.view(-1, BRICK**3) >= 0
        bits = 1 << torch.arange(8, dtype=torch.uint8, device=present.device)
        masks = (present.view(-1, 8, 8) * bits).sum(2, dtype=torch.uint8).view(torch.int64)[:, 0]
        counts = present.sum(1)
        return torch.stack([masks, counts.cumsum(0) - counts], 1)

    def _brick_of(self, points: Tensor) -> Tensor:
        x, y, z = (points >> 2).unbind(1)
        return (x * self._size[1] + y) * self._size[2] + z

    def _slot_of(self, points: Tensor) -> Tensor:
        x, y, z = (points & 3).unbind(1)
        return self.bricks.view(-1)[self._brick_of(points)].long() * BRICK**3 + (x << 4 | y << 2 | z)


def _numbered(mask: Tensor) -> Tensor:
    return mask.cumsum(0, dtype=torch.int32).mul_(mask).sub_(1)


def dilated(mask: Tensor) -> Tensor:
    """Grows a 3D mask by one in all 26 directions."""
    for axis, length in enumerate(mask.shape):
        grown = mask.clone()
        grown.narrow(axis, 1, length - 1).logical_or_(mask.narrow(axis, 0, length - 1))
        grown.narrow(axis, 0, length - 1).logical_or_(mask.narrow(axis, 1, length - 1))
        mask = grown
    return mask


def _distances(occupied: Tensor) -> Tensor:
    distances = torch.zeros_like(occupied, dtype=torch.uint8)
    for _ in range(MAX_DISTANCE):
        distances += ~occupied
        occupied = dilated(occupied)
    return distances.int()
