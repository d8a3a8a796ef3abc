"""Few values that stand for many: levels for numbers, and a palette for vectors."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from recon.data.pieces import slices

BRANCHES = 512  # palette entries that a vector is compared with, on average
ROUNDS = 8
FITTED_AN_ENTRY, FEWEST_FITTED = 24, 2**13  # vectors, in all rounds but the last


def levels(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """256 rising levels for (N, k) values with (N,) weights.

    The squared error is least where levels are as dense as the cube root of the values' own density.
    """
    edges = np.histogram_bin_edges([float(values.min()), float(values.max())], 4096)
    density = np.zeros(4096)
    for rows in slices(len(values)):
        repeated = np.broadcast_to(weights[rows, None].astype(np.float64), values[rows].shape)
        density += np.histogram(
            values[rows].astype(np.float64), 4096, (edges[0], edges[-1]), weights=repeated
        )[0]
    cumulative = np.cumsum([0, *np.cbrt(density + 1e-12 * density.max() + 1e-30)])
    return np.interp((np.arange(256) + 0.5) / 256 * cumulative[-1], cumulative, edges).astype(np.float32)


def nearest_levels(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(np.uint8)


def palette(vectors: Tensor, weights: Tensor, size: int, branches: int = BRANCHES) -> tuple[Tensor, Tensor]:
    """At most `size` flat entries, and each vector's number. K-means in two tiers, so millions stay quick."""
    generator = torch.Generator().manual_seed(0)
    centres, groups = _k_means(
        vectors, torch.arange(len(vectors)), weights, math.ceil(size / branches), generator
    )
    needs = torch.zeros(len(centres), dtype=torch.float64)
    for piece in slices(len(vectors)):
        errors = weights[piece] * (vectors[piece].flatten(1) - centres[groups[piece]]).square().sum(1) + 1e-30
        needs += torch.bincount(groups[piece], errors.double(), len(centres))
    sizes = 1 + ((size - len(centres)) * needs / needs.sum()).long()
    entries, labels, first = [], torch.empty_like(groups), 0
    for rows, count in zip(
        groups.argsort(stable=True).split(groups.bincount().tolist()), sizes, strict=False
    ):
        if len(rows):
            found, numbers = _k_means(vectors, rows, weights[rows], int(count), generator)
            labels[rows] = first + numbers
            entries.append(found)
            first += len(found)
    return torch.cat(entries), labels


def _k_means(
    vectors: Tensor, rows: Tensor, weights: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Of those `rows`, which have these `weights`. The heavier a vector, the likelier it is to be fitted."""
    if count >= len(rows):
        return vectors[rows].flatten(1), torch.arange(len(rows))
    draws = torch.empty(len(rows)).exponential_(generator=generator)
    keys, chosen = (draws / weights).topk(
        min(max(FITTED_AN_ENTRY * count, FEWEST_FITTED), len(rows)), largest=False
    )
    chances = 1 if len(chosen) == len(rows) else -torch.expm1(-weights[chosen] * keys[-1])
    sample = vectors[rows[chosen]].flatten(1)
    centres = sample[:count]
    for _ in range(ROUNDS - 1):
        centres = _moved(centres, sample.__getitem__, weights[chosen] / chances)[0]
    return _moved(centres, lambda piece: vectors[rows[piece]].flatten(1), weights)


def _moved(centres: Tensor, vectors: Callable[[slice], Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
    """One round: each centre goes to the mean of the vectors that are nearest to it. Also their numbers."""
    halves, totals = centres.square().sum(1) / 2, torch.zeros_like(centres)
    labels = torch.empty(len(weights), dtype=torch.int64)
    for piece in slices(len(weights)):
        found = vectors(piece)
        chunks = found.split(max(1, 2**20 // len(centres)))
        labels[piece] = torch.cat(
            [
                torch.from_numpy(torch.addmm(halves, chunk, centres.T, alpha=-1).numpy().argmin(1))
                for chunk in chunks
            ]
        )
        totals.index_add_(0, labels[piece], found * weights[piece, None])
    masses = torch.bincount(labels, weights, len(centres))[:, None]
    return torch.where(masses > 0, totals / masses, centres), labels
