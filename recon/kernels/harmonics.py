"""Real spherical harmonics, in PyTorch."""

import math

import torch
from torch import Tensor


def harmonics(unit: Tensor) -> Tensor:
    """(N, 15): degrees 1 to 3 at unit directions, with the signs and order of splat PLY files."""
    x, y, z = unit.unbind(1)
    terms = [  # each polynomial with the square of its factor, times 4π
        (-y, 3),
        (z, 3),
        (-x, 3),
        (x * y, 15),
        (-y * z, 15),
        (3 * z * z - 1, 5 / 4),
        (-x * z, 15),
        (x * x - y * y, 15 / 4),
        (-y * (3 * x * x - y * y), 35 / 8),
        (x * y * z, 105),
        (-y * (5 * z * z - 1), 21 / 8),
        (z * (5 * z * z - 3), 7 / 4),
        (-x * (5 * z * z - 1), 21 / 8),
        (z * (x * x - y * y), 105 / 4),
        (-x * (x * x - 3 * y * y), 35 / 8),
    ]
    return torch.stack([term * math.sqrt(square / (4 * math.pi)) for term, square in terms], 1)
