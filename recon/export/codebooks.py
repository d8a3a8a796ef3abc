"""Few values that stand for many: levels for numbers, and a palette for vectors."""

import math

import numpy as np
import torch
from torch import Tensor

BRANCHES = 512  # palette entries that a vector is compared with, on average
ROUNDS = 8


def levels(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """256 rising levels for (N, k) values with (N,) weights.

    The squared error is least where levels are as dense as the cube root of the values' own density.
    """
    weights = np.broadcast_to(weights[:, None], values.shape)
    density, edges = np.histogram(values.astype(np.float64), 4096, weights=weights.astype(np.float64))
    cumulative = np.cumsum([0, *np.cbrt(density + 1e-12 * density.max() + 1e-30)])
    return np.interp((np.arange(256) + 0.5) / 256 * cumulative[-1], cumulative, edges).astype(np.float32)


def nearest_levels(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(np.uint8)


def palette(vectors: Tensor, weights: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """At most `size` entries, and each vector's number. K-means in two tiers, so that millions stay quick."""
    generator = torch.Generator().manual_seed(0)
    centres, groups = _k_means(vectors, weights, math.ceil(size / BRANCHES), generator)
    errors = weights * (vectors - centres[groups]).square().sum(1) + 1e-30
    needs = torch.bincount(groups, errors.double(), len(centres))
    sizes = 1 + ((size - len(centres)) * needs / needs.sum()).long()
    entries, labels, first = [], torch.empty_like(groups), 0
    for rows, count in zip(
        groups.argsort(stable=True).split(groups.bincount().tolist()), sizes, strict=False
    ):
        if len(rows):
            found, numbers = _k_means(vectors[rows], weights[rows], int(count), generator)
            labels[rows] = first + numbers
            entries.append(found)
            first += len(found)
    return torch.cat(entries), labels


def _k_means(
    vectors: Tensor, weights: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    if count >= len(vectors):
        return vectors, torch.arange(len(vectors))
    draws = torch.empty(len(vectors)).exponential_(generator=generator)
    centres = vectors[(draws / weights).topk(count, largest=False).indices]
    for _ in range(ROUNDS):
        halves = centres.square().sum(1) / 2
        chunks = vectors.split(max(1, 2**20 // count))
        labels = torch.cat(
            [torch.addmm(halves, chunk, centres.T, alpha=-1).min(1).indices for chunk in chunks]
        )
        totals = torch.zeros_like(centres).index_add_(0, labels, vectors * weights[:, None])
        masses = torch.bincount(labels, weights, count)[:, None]
        centres = torch.where(masses > 0, totals / masses, centres)
    return centres, labels
