"""Parts of space to keep, in the normalised frame."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Box:
    centre: np.ndarray
    size: np.ndarray
    axes: np.ndarray  # (3, 3): its own, as columns

    def contains(self, points: Tensor) -> Tensor:
        return (self.local(points).abs() <= 1).all(1)

    def local(self, points: Tensor) -> Tensor:
        """From -1 to 1 inside it."""
        points = points.cpu().double()  # a box may be far larger than the scene
        return (points - points.new_tensor(self.centre)) @ points.new_tensor(2 * self.axes / self.size)

    def bounds(self) -> np.ndarray:
        """(2, 3): the least and the greatest of its coordinates."""
        reach = np.abs(self.axes) @ self.size / 2
        return np.stack([self.centre - reach, self.centre + reach])
