"""Codes that several splat formats use."""

import numpy as np
from scipy.special import logit

SH_DC = 0.28209479177387814  # the constant harmonic
HARMONICS = (0, 3, 8, 15, 24)  # beyond the constant one, by degree


def bit_fields(words: np.ndarray, *widths: int) -> np.ndarray:
    """(N, len(widths)): the fields of each word, from the highest to the lowest."""
    shifts = sum(widths) - np.cumsum(widths)
    return words.astype(np.int64)[:, None] >> shifts & (1 << np.array(widths)) - 1


def byte_logits(opacities: np.ndarray) -> np.ndarray:
    return logit((opacities / 255).clip(1e-6, 1 - 1e-6))


def smallest_three(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of unit quaternions: which component is the largest, and the others scaled to fill [-1, 1]."""
    largest = np.abs(quaternions).argmax(1)[:, None]
    positive = quaternions * np.sign(np.take_along_axis(quaternions, largest, 1))
    return largest[:, 0], 2**0.5 * positive[np.arange(4) != largest].reshape(-1, 3)


def whole_quaternions(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The inverse of `smallest_three`."""
    quaternions, is_largest = np.empty((len(others), 4), np.float32), np.arange(4) == largest[:, None]
    quaternions[~is_largest] = others.ravel() / 2**0.5
    quaternions[is_largest] = np.sqrt((1 - np.square(others).sum(1) / 2).clip(0))
    return quaternions
