"""The parts that a grid is trained with. Their constants are not settings: a release may change any."""

from dataclasses import dataclass, field, replace
from typing import Self

from recon.voxel.batch_size import BatchRule, SampleBudget
from recon.voxel.marching import Marching
from recon.voxel.pixels import RaySampling
from recon.voxel.rates import Decay, LinearDecay, Rates
from recon.voxel.refining import Refining
from recon.voxel.regularizers import Regularizers
from recon.voxel.schedule import Schedule
from recon.voxel.start import Start
from recon.voxel.work import Work


@dataclass(frozen=True)
class Recipe:
    start: Start = field(default_factory=Start)
    schedule: Schedule | None = field(default_factory=Schedule)  # None stays on the first grid
    refining: Refining = field(default_factory=Refining)
    batch: BatchRule = field(default_factory=SampleBudget)
    sampling: RaySampling = field(default_factory=RaySampling)
    marching: Marching = field(default_factory=Marching)
    regularizers: Regularizers = field(default_factory=Regularizers)
    rates: Rates = field(default_factory=Rates)
    decay: Decay = field(default_factory=LinearDecay)
    settings: dict[str, str] = field(default_factory=dict)  # in the place of the user's

    def for_work(self, work: Work) -> Self:
        return replace(self, sampling=self.sampling.for_work(work), decay=self.decay.for_work(work))
