"""How much work a run does, beside the run that the defaults were tuned for."""

import math
from dataclasses import dataclass

from recon.learning.schedule import ramp

SHORT_RUN = 3000  # batches
SETTLING_BATCHES = (1000, 4000)
SETTLING_BATCHES_A_PIXEL = (2e-4, 2e-3)
SATURATING_BATCHES_A_PIXEL = (0.03, 0.07)


@dataclass(frozen=True)
class Work:
    batches: float
    batch_factor: int  # how many times a CPU's batch
    pixels: int  # of all training photos
    short_run: int = SHORT_RUN

    @property
    def length(self) -> float:
        return self.batches / self.short_run

    @property
    def settled(self) -> float:
        """Rises from 0 to 1 as a run passes over its pixels often enough to overfit them."""
        return min(
            _log_ramp(self.batches, *SETTLING_BATCHES),
            _log_ramp(self._batches_a_pixel, *SETTLING_BATCHES_A_PIXEL),
        )

    @property
    def saturated(self) -> float:
        """The same, with many more passes."""
        return self.settled * _log_ramp(self._batches_a_pixel, *SATURATING_BATCHES_A_PIXEL)

    @property
    def _batches_a_pixel(self) -> float:
        return self.batch_factor * self.batches / self.pixels


def _log_ramp(value: float, start: float, end: float) -> float:
    return ramp(math.log(value), math.log(start), math.log(end))
