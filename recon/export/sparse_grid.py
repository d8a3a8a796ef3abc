"""Values on the voxels near a surface, kept in bricks so that memory grows with its area."""

from collections.abc import Iterable
from itertools import product

import numpy as np

BRICK = 4  # voxels a side
IN_BRICK = np.indices((BRICK,) * 3).reshape(3, -1).T
CORNERS = np.array(list(product([0, 1], repeat=3)))


class SparseGrid:
    """Voxels from 0 to below `shape`. A value is NaN where it is unknown, as all are outside the bricks."""

    def __init__(self, shape: np.ndarray, places: Iterable[np.ndarray]) -> None:
        """Has the voxels within half a brick of each of `places`, which come (N, 3) at a time."""
        self.shape, self._counts = shape, -(-shape // BRICK)
        corners = [
            np.unique(self._key((batch[((batch > -0.5) & (batch < shape)).all(1)] / BRICK).round(), 1))
            for batch in places
        ]
        meeting = self._place(np.unique(np.concatenate(corners)), 1)[:, None] - CORNERS
        self._keys = np.unique(self._key(meeting[self._holds(meeting)]))
        self.values = np.full((len(self._keys), BRICK**3), np.nan, np.float32)

    def _key(self, bricks: np.ndarray, spare: int = 0) -> np.ndarray:
        return np.ravel_multi_index(
            tuple(np.moveaxis(bricks.astype(np.int64), -1, 0)), self._counts + spare, "clip"
        )

    def _place(self, keys: np.ndarray, spare: int = 0) -> np.ndarray:
        return np.stack(np.unravel_index(keys, self._counts + spare), -1)

    def _holds(self, bricks: np.ndarray) -> np.ndarray:
        return ((bricks >= 0) & (bricks < self._counts)).all(-1)

    def _rows(self, bricks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each brick's row of `values`, and whether it has one."""
        keys = self._key(bricks)
        rows = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return rows, self._holds(bricks) & (self._keys[rows] == keys)

    def origins(self) -> np.ndarray:
        """(bricks, 3): the first voxel of each."""
        return BRICK * self._place(self._keys)

    def voxels(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """(bricks, BRICK³, 3): where those rows of `values` lie."""
        return BRICK * self._place(self._keys[rows])[:, None] + IN_BRICK

    def at(self, voxels: np.ndarray) -> np.ndarray:
        """(..., 3) integers to (...,)."""
        rows, found = self._rows(voxels // BRICK)
        return np.where(found, self.values[rows, voxels % BRICK @ [BRICK**2, BRICK, 1]], np.nan)

    def block(self, origin: np.ndarray, side: int) -> np.ndarray:
        """A dense cube of values. `origin` is a brick's."""
        count = -(-side // BRICK)
        rows, found = self._rows(origin // BRICK + np.moveaxis(np.indices((count,) * 3), 0, -1))
        bricks = np.where(found[..., None], self.values[rows], np.nan).reshape((count,) * 3 + (BRICK,) * 3)
        return bricks.transpose(0, 3, 1, 4, 2, 5).reshape((count * BRICK,) * 3)[:side, :side, :side]
