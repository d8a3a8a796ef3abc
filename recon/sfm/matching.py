"""Matches two photos' descriptors, and tells which photos look alike."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from recon.sfm.features import Features

RATIO = 0.9  # of the distances to the nearest descriptor and the next
FARTHEST = 0.7
ROWS = 256  # of similarities at a time, so that they stay in the cache
SCOUTS, SLIGHT_ROLL = 700, np.radians(20)
NEIGHBOURS, SHARED = 8, 3
STILL = 0.001  # of the long side
WORDS, WORD_SAMPLES, ROUNDS = 64, 20_000, 5


def match(first: Features, second: Features, count: int, side: int) -> np.ndarray:
    """(M, 2) rows among the first `count` of each photo. `side` is the length of the photos.

    What stays in place is left out: it is a watermark, dust, or the room behind a turntable.
    """

    def among(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
        rows = _mutual(unit(ones), unit(others))
        here, there = first.points[rows[:, 0]], second.points[rows[:, 1]]
        moves = np.linalg.norm(here - there, axis=1) > STILL * side
        return rows[moves][_keep_neighbours(here[moves], there[moves])]

    scouts = among(first.oriented[: min(count, SCOUTS)], second.oriented[: min(count, SCOUTS)])
    turns = np.exp(1j * (first.angles[scouts[:, 0]] - second.angles[scouts[:, 1]]))
    if abs(turns.sum()) > 3 and abs(np.angle(turns.sum())) > SLIGHT_ROLL:
        return among(first.oriented[:count], second.oriented[:count])
    return among(first.upright[:count], second.upright[:count])


def _keep_neighbours(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """Which matches have some of the same others around them in both photos. False ones seldom do."""
    if len(here) <= NEIGHBOURS:
        return np.zeros(len(here), bool)
    ranks = range(2, 2 + min(NEIGHBOURS, max(SHARED + 1, len(here) // 5)))
    ones, others = (KDTree(points).query(points, list(ranks))[1] for points in (here, there))
    return (ones[:, :, None] == others[:, None]).sum((1, 2)) >= SHARED


def _mutual(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(M, 2) rows of unit descriptors that are each other's nearest, and clearly so."""
    if min(len(first), len(second)) < 2:
        return np.zeros((0, 2), np.uint32)
    nearest, (best, next_best) = np.empty(len(first), int), np.empty((2, len(first)), np.float32)
    best_back, columns = np.zeros(len(second), np.float32), np.ascontiguousarray(second.T)
    for start in range(0, len(first), ROWS):
        part = slice(start, start + ROWS)
        cosines = first[part] @ columns
        np.maximum(best_back, cosines.max(0), out=best_back)
        nearest[part] = cosines.argmax(1)
        places = np.arange(len(cosines)), nearest[part]
        best[part], cosines[places] = cosines[places], 0
        next_best[part] = cosines.max(1)
    is_clear = 1 - best < np.minimum(RATIO**2 * (1 - next_best), FARTHEST**2 / 2)
    rows = np.flatnonzero(is_clear & (best == best_back[nearest]))
    return np.column_stack([rows, nearest[rows]]).astype(np.uint32)


def appearances(descriptors: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """A unit vector for each of `count` photos: VLAD, over words that are learnt from these photos."""
    random = np.random.default_rng(0)
    sample = np.vstack(
        [random.permutation(descriptors(i))[: WORD_SAMPLES // count + 1] for i in range(count)]
    )
    if not len(sample):
        return np.zeros((count, 1), np.float32)
    words = random.permutation(sample)[:WORDS]
    for _ in range(ROUNDS):
        words = unit(words + _members(sample, words) @ sample)

    def vlad(values: np.ndarray) -> np.ndarray:
        members = _members(values, words)
        return unit(members @ values - members.sum(1)[:, None] * words).ravel()

    vectors = np.stack([vlad(descriptors(i)) for i in range(count)])
    return unit(vectors - vectors.mean(0))


def _members(values: np.ndarray, words: np.ndarray) -> csr_array:
    """(words, values), with a 1 for each value's nearest word."""
    places = (values @ words.T).argmax(1), np.arange(len(values))
    return csr_array((np.ones(len(values), np.float32), places), (len(words), len(values)))


def unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
