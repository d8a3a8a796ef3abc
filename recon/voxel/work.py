"""How much work a run does, beside the run that the defaults were tuned for."""

import math
from dataclasses import dataclass

from recon.learning.schedule import ramp

SHORT_RUN = 3000  # batches
SETTLING_BATCHES = (1000, 4000)
SETTLING_BATCHES_A_PIXEL = (2e-4, 2e-3)


@dataclass(frozen=True)
class Work:
    batches: float
    batch_factor: int  # how many times a CPU's batch
    pixels: int  # of all training photos

    @property
    def settled(self) -> float:
        """Rises from 0 to 1 as a run passes over its pixels often enough to overfit them."""
        return min(
            _log_ramp(self.batches, *SETTLING_BATCHES),
            _log_ramp(self.batch_factor * self.batches / self.pixels, *SETTLING_BATCHES_A_PIXEL),
        )


def _log_ramp(value: float, start: float, end: float) -> float:
    return ramp(math.log(value), math.log(start), math.log(end))
