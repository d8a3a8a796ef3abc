"""Which parts of a surface hang together."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from recon.data.camera import Camera
from recon.subject.hull import framed_shares

Place = tuple[float, float, float]  # on a surface, in the normalised frame

MIDDLE = 0.4  # of a picture's width and height
RIVAL = 0.25  # a piece belongs to the subject if it fills the middles this much, as a share of the best
FEWEST_VIEWS = 2  # that must end a pixel in a cell
NEIGHBOURS, CLICK_REACH = 1.8, 6  # in cells


class Pieces:
    """The cells in which several views find a surface, joined to those that they touch."""

    def __init__(self, hits: Sequence[Tensor], cell: float) -> None:
        """`hits` are each view's (N, 3)."""
        seen = np.concatenate([_distinct((places / cell).round().long().numpy())[0] for places in hits])
        cells, views = _distinct(seen)
        is_sure = views >= min(FEWEST_VIEWS, len(hits))
        self._cell, self._views, self._tree = cell, views[is_sure], KDTree(cells[is_sure])
        pairs = self._tree.query_pairs(NEIGHBOURS, output_type="ndarray")
        self._graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (self._tree.n,) * 2).tocsr()
        self._numbers = connected_components(self._graph, directed=False)[1]

    @property
    def centres(self) -> Tensor:
        return torch.from_numpy(self._tree.data * self._cell).float()

    def chosen(self, cameras: Sequence[Camera], keep: Sequence[Place], remove: Sequence[Place]) -> Tensor:
        """(cells,) bool: the pieces at `keep`, or else those that the cameras aim at.

        A piece that has places of both kinds is divided halfway between them, along its surface.
        """
        if not self._tree.n:
            return torch.zeros(0, dtype=torch.bool)
        wanted, unwanted = self._cells_at(keep), self._cells_at(remove)
        if not keep:
            scores = self._views * framed_shares(self.centres, cameras, MIDDLE).numpy() ** 4
            totals = np.bincount(self._numbers, scores)
            rivals = set(np.flatnonzero(totals >= RIVAL * totals.max()))
            rivals = rivals - set(self._numbers[unwanted]) or rivals
            wanted = np.array([np.where(self._numbers == number, scores, -1).argmax() for number in rivals])
        return torch.from_numpy(self._steps_from(wanted) < self._steps_from(unwanted))

    def near(self, places: Tensor, chosen: Tensor, cells: float) -> Tensor:
        """(N,) bool: whether each place's nearest cell is a chosen one, and within so many."""
        nearest = self._tree.query(places.numpy() / self._cell, distance_upper_bound=cells)[1]
        return torch.cat([chosen, torch.tensor([False])])[torch.from_numpy(nearest)]

    def _cells_at(self, places: Sequence[Place]) -> np.ndarray:
        gaps, cells = self._tree.query(np.reshape(places, (-1, 3)) / self._cell)
        return cells[gaps < CLICK_REACH]

    def _steps_from(self, cells: np.ndarray) -> np.ndarray:
        if not len(cells):
            return np.full(self._tree.n, np.inf)
        return dijkstra(self._graph, directed=False, indices=cells, min_only=True)


def _distinct(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that differ, and their counts."""
    keys = (cells + 2**20).clip(0, 2**21 - 1) @ np.array([2**42, 2**21, 1])
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    return cells[firsts], counts
