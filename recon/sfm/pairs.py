"""Chooses which photos to match: by their order, their looks and their GPS positions."""

from collections.abc import Collection, Iterable, Iterator
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from recon.sfm.graph import Pair, ViewGraph
from recon.sfm.matching import ROWS, appearances, unit

LOOKS_FEATURES = 1000
NEXT, ALIKE, NEARBY = (1, 2), 5, 4
SEQUENTIAL = tuple(2**power for power in range(10))
STRAGGLER_NEXT, STRAGGLER_ALIKE = (-3, -2, -1, 1, 2, 3), 6
BRIDGES = 200  # and one more for each straggler
PLENTY = 100  # matches, with which a pair is not tried again
FIRM_LINKS = 4  # such pairs


class Pairing:
    """Among `keyframes`. The private methods number them from 0."""

    def __init__(self, graph: ViewGraph, keyframes: list[int], places: dict[int, np.ndarray]) -> None:
        self.graph, self.keyframes, self.count = graph, keyframes, len(keyframes)
        self.places = {i: places[photo] for i, photo in enumerate(keyframes) if photo in places}
        self.looks = appearances(
            lambda i: unit(graph.features(keyframes[i]).oriented[:LOOKS_FEATURES]), self.count
        )

    def first(self) -> set[Pair]:
        return self._of_photos(self._first())

    def for_stragglers(self, photos: list[int]) -> set[Pair]:
        """Those that are matched well, as inside a lost stretch, lack only a bridge to the others."""
        plentiful = self.graph.matched(PLENTY)
        links = np.bincount(np.array(plentiful, int).ravel(), minlength=self.graph.count)[self.keyframes]
        lost = np.searchsorted(self.keyframes, photos).tolist()
        loose = [i for i in lost if links[i] < FIRM_LINKS]
        pairs = self._in_order(loose, STRAGGLER_NEXT)
        if self.graph.job.matching != "sequential":
            pairs += self._alike(loose, STRAGGLER_ALIKE) + self._bridges(lost)
        return self._of_photos(pairs) - set(plentiful)

    def _of_photos(self, pairs: Iterable[Pair]) -> set[Pair]:
        return {(self.keyframes[min(pair)], self.keyframes[max(pair)]) for pair in pairs}

    def _first(self) -> Iterable[Pair]:
        everyone = range(self.count)
        if self.graph.job.matching == "exhaustive":
            return combinations(everyone, 2)
        if self.graph.job.matching == "sequential":
            return self._in_order(everyone, SEQUENTIAL)
        return [*self._in_order(everyone, NEXT), *self._alike(everyone, ALIKE), *self._nearby()]

    def _bridges(self, photos: list[int]) -> list[Pair]:
        """The likeliest pairs of one of these photos and another. A lost stretch looks most like itself."""
        others, candidates = np.setdiff1d(range(self.count), photos), []
        for i, likeness in self._likenesses(photos):
            best = others[np.argsort(-likeness[others])[:STRAGGLER_ALIKE]]
            candidates += [(-likeness[j], i, int(j)) for j in best]
        return [(i, j) for _, i, j in sorted(candidates)[: BRIDGES + len(photos)]]

    def _in_order(self, photos: Iterable[int], steps: Collection[int]) -> list[Pair]:
        return [(i, i + step) for i in photos for step in steps if 0 <= i + step < self.count]

    def _alike(self, photos: Iterable[int], count: int) -> list[Pair]:
        """Each photo with those that look most like it. Of a run of frames, a few stand for the rest, or all
        would be next to it, and no loop would be closed."""
        pairs = []
        for i, likeness in self._likenesses(list(photos)):
            likeness[max(0, i - NEXT[-1]) : i + NEXT[-1] + 1] = -np.inf
            for _ in range(count):
                if likeness[j := int(likeness.argmax())] == -np.inf:
                    break
                pairs.append((i, j))
                reach = min(abs(j - i) // 2, self.count // 50)
                likeness[max(0, j - reach) : j + reach + 1] = -np.inf
        return pairs

    def _likenesses(self, photos: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, len(photos), ROWS):
            part = photos[start : start + ROWS]
            yield from zip(part, self.looks[part] @ self.looks.T, strict=True)

    def _nearby(self) -> list[Pair]:
        if len(self.places) <= NEARBY:
            return []
        photos, ground = list(self.places), np.array(list(self.places.values()))[:, :2]
        rows = KDTree(ground).query(ground, NEARBY + 1)[1]
        return [(i, photos[j]) for i, row in zip(photos, rows, strict=True) for j in row]
