"""Where a selection stands: the level of its flat base."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recon.export.ground import LEAST_SHARE, THICKNESS, Ground

STRAYS = 0.2  # percent of the surface, at either end
FOOT, PLINTH, NEAR = 0.02, 0.03, 0.1  # of the selection's height


@dataclass(frozen=True)
class Footing:
    """Levels along the vertical, from the origin. The outline at the `foot` is carried down to the `base`."""

    base: float
    foot: float
    bottom: float  # of the selection itself
    top: float

    @classmethod
    def of(cls, levels: np.ndarray, ground: Ground | None) -> Self:
        """`levels` (N,) are those of its surface."""
        low, top = np.percentile(levels, [STRAYS, 100 - STRAYS]).tolist()
        height = max(top - low, THICKNESS)
        if ground and np.mean(np.abs(levels - ground.level) < THICKNESS) > LEAST_SHARE:  # it holds some
            return cls(low - PLINTH * height, low - PLINTH * height, ground.level, top)
        if ground and abs(low - ground.level) < NEAR * height:  # it has been lifted off the ground
            return cls(ground.level, max(low, ground.level) + FOOT * height, ground.level, top)
        return cls(low + FOOT * height, low + FOOT * height, low, top)
