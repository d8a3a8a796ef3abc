"""The samples of a batch of rays.

Their columns, and the other names in capitals, are those of recon/kernels/march.h and composite.h.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from recon.kernels.constants import constants
from recon.kernels.structs import Arguments, pack


def __getattr__(name: str) -> Any:
    return getattr(constants("kernels/composite.h"), name)


@dataclass(frozen=True)
class Rays:
    origins: Tensor  # (R, 3)
    directions: Tensor  # (R, 3); depth is measured in their lengths
    offsets: Tensor  # (R,) in [0, 1): where in its first step a ray's first sample lies


@dataclass(frozen=True)
class Stepping:
    step: float  # in cells
    min_alpha: float  # fainter samples are dropped
    min_transmittance: float  # a ray ends below this

    def scaled(self, factor: float) -> "Stepping":
        """Steps of another length, which drop the same densities."""
        return Stepping(self.step * factor, self.min_alpha * factor, self.min_transmittance)


@dataclass(frozen=True)
class Samples:
    """Ray by ray, from near to far."""

    places: Tensor  # (S, PLACE_SIZE) int32
    values: Tensor  # (S, SAMPLE_SIZE)
    starts: Tensor  # (R + 1,) int64
    step: float

    def __len__(self) -> int:
        return len(self.places)

    @property
    def rays(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def arguments(self) -> Arguments:
        return pack(
            "SampleArgs",
            self.places.device,
            places=self.places,
            values=self.values,
            starts=self.starts,
            count=len(self),
            rays=self.rays,
        )
