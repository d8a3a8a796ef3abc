"""The octree over a grid's bricks, which finds the brick at a place. kernels/march.h has its layout."""

import math

import torch
from torch import Tensor

from recon.errors import InputError
from recon.voxel import samples as s

CORNERS = [(x, y, z) for x in (0, 1) for y in (0, 1) for z in (0, 1)]
MAX_DISTANCE = 12  # in bricks of the top level
MOST_ENTRIES = 2**27
TOP_ENTRIES_A_BRICK = 16  # the top level is dense, and as deep as this allows


class Tree:
    def __init__(self, size: tuple[int, ...], bricks: Tensor) -> None:
        """`size` is in bricks of level 0. `bricks` is (N, 4): a place on a level, and that level."""
        places, levels = bricks[:, :3], bricks[:, 3]
        leaves = torch.arange(len(bricks), dtype=torch.int32, device=bricks.device) << s.LEVEL_BITS | levels
        self.deepest = int(levels.max()) if len(bricks) else 0
        room = max(TOP_ENTRIES_A_BRICK * len(bricks) / math.prod(size), 1)
        self.top_level = min(int(math.log(room, 8)), self.deepest)
        self._size = tuple(side << self.top_level for side in size)

        top = leaves.new_full(size, -1)
        for level in range(self.top_level + 1):
            for axis in range(3 if level else 0):
                top = top.repeat_interleave(2, axis)
            top[places[levels == level].unbind(1)] = leaves[levels == level]
        places, levels, leaves = (each[levels > self.top_level] for each in (places, levels, leaves))
        above = places >> (levels - self.top_level)[:, None]
        top[above.unbind(1)] = s.BRANCH
        top = torch.where(top >= 0, top, -_distances(top >= 0) << s.LEVEL_BITS | self.top_level)

        self.entries, slots = top.flatten(), self._top_slots(above)
        for level in range(self.top_level + 1, self.deepest + 1):
            branches, numbers = slots.unique(return_inverse=True)
            firsts = len(self.entries) + 8 * torch.arange(len(branches), dtype=torch.int32, device=top.device)
            if len(self.entries) + 8 * len(branches) > MOST_ENTRIES:
                raise InputError("the grid is too large to be indexed")
            self.entries[branches] = firsts << s.LEVEL_BITS | s.BRANCH
            empty = top.new_full((8 * len(branches),), -1 << s.LEVEL_BITS | level)
            self.entries = torch.cat([self.entries, empty])
            slots = firsts[numbers] + _octants(places >> (levels - level)[:, None])
            self.entries[slots[levels == level]] = leaves[levels == level]
            places, leaves, slots, levels = (each[levels > level] for each in (places, leaves, slots, levels))

    def find(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """At (N, 3) places, in bricks of level 0: the brick's number, or minus the distance to one, and the
        level of either."""
        deepest = (places * 2**self.deepest).int()
        entries = self.entries[self._top_slots(deepest >> self.deepest - self.top_level)]
        for below in reversed(range(self.deepest - self.top_level)):
            is_branch = entries & s.BRANCH == s.BRANCH
            slots = ((entries >> s.LEVEL_BITS) + _octants(deepest >> below)) * is_branch
            entries = torch.where(is_branch, self.entries[slots], entries)
        return entries >> s.LEVEL_BITS, entries & s.BRANCH

    def _top_slots(self, places: Tensor) -> Tensor:
        x, y, z = places.unbind(1)
        return (x * self._size[1] + y) * self._size[2] + z


def _octants(places: Tensor) -> Tensor:
    x, y, z = (places & 1).unbind(1)
    return x << 2 | y << 1 | z


def _distances(occupied: Tensor) -> Tensor:
    """Along the axis on which the nearest occupied place is farthest."""
    distances = torch.zeros_like(occupied, dtype=torch.uint8)
    for _ in range(MAX_DISTANCE):
        distances += ~occupied
        for axis, length in enumerate(occupied.shape):
            grown = occupied.clone()
            grown.narrow(axis, 1, length - 1).bitwise_or_(occupied.narrow(axis, 0, length - 1))
            grown.narrow(axis, 0, length - 1).bitwise_or_(occupied.narrow(axis, 1, length - 1))
            occupied = grown
    return distances.int()
