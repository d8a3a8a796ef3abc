"""The learning rates of a grid, and how they fall."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

from torch import Tensor

from recon.learning.schedule import ramp
from recon.voxel.counts import Sight
from recon.voxel.work import SHORT_RUN, Work


@dataclass(frozen=True)
class Rates:
    coarse_density_rate: float = 0.4
    coarse_feature_rate: float = 0.2
    density_rate: float = 0.65
    feature_rate: float = 0.11
    network_rate: float = 0.007
    beta1: float = 0.55
    beta2: float = 0.99
    voxel_beta2: float = 0.93  # in the fine stage, where a gradient changes with its voxel's density
    view_exponent: float = 0.1
    pixel_exponent: float = -0.15

    def multipliers(self, sight: Sight) -> Tensor:
        """(bricks,). A voxel that few pixels show gets few steps, and needs larger ones.
        One that few views see is less sure of its place."""
        logs = self.view_exponent * sight.views.log1p() + self.pixel_exponent * (sight.pixels + 2).log()
        return (logs - logs.mean()).exp()


class Decay(Protocol):
    def for_work(self, work: Work) -> Self: ...

    def factor(self, progress: float, batches: float, is_fine: bool) -> float:
        """On all rates, in a run that is now expected to take `batches`."""


@dataclass(frozen=True)
class LinearDecay:
    """The fine stage's rates fall in a line from `decay_from`, to nothing at the end."""

    decay_from: float = 0.5
    full_rate_batches: float = SHORT_RUN / 2  # a longer run has lower rates,
    length_exponent: float = 0.15  # by this power of its length

    def for_work(self, work: Work) -> Self:
        return replace(self, length_exponent=self.length_exponent + 0.25 * work.settled)

    def factor(self, progress: float, batches: float, is_fine: bool) -> float:
        """Under a time limit, a large grid takes far fewer batches than were planned."""
        divisor = max(batches / self.full_rate_batches, 1) ** self.length_exponent
        return 1 / divisor * (1 - ramp(progress, self.decay_from, 1)) if is_fine else 1
