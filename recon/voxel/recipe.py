"""The parts that a grid is trained with. Their constants are not settings: a release may change any."""

from dataclasses import dataclass, field, replace
from typing import Self

from recon.voxel.batch_size import BatchRule, SampleBudget
from recon.voxel.marching import Marching
from recon.voxel.pixels import RaySampling
from recon.voxel.rates import Decay, LinearDecay, Rates
from recon.voxel.regularizers import Regularizers
from recon.voxel.settings import VoxelRate
from recon.voxel.sizes import GridSize
from recon.voxel.timeline import Timeline
from recon.voxel.work import SHORT_RUN, Work


@dataclass(frozen=True)
class Recipe:
    size: GridSize = field(default_factory=GridSize)
    timeline: Timeline | None = field(default_factory=Timeline)  # None stays on the coarse grid
    batch: BatchRule = field(default_factory=SampleBudget)
    sampling: RaySampling = field(default_factory=RaySampling)
    marching: Marching = field(default_factory=Marching)
    regularizers: Regularizers = field(default_factory=Regularizers)
    rates: Rates = field(default_factory=Rates)
    decay: Decay = field(default_factory=LinearDecay)
    voxel_rate: VoxelRate | None = None  # in the place of the setting
    short_run: int | None = SHORT_RUN  # the batches that the parts are made for; None is any number

    def for_work(self, batches: float, batch_factor: int, pixels: int) -> Self:
        if self.short_run is None:
            return self
        work = Work(batches, batch_factor, pixels, self.short_run)
        return replace(
            self,
            size=self.size.for_work(work),
            timeline=None if self.timeline is None else self.timeline.for_work(work),
            sampling=self.sampling.for_work(work),
            regularizers=self.regularizers.for_work(work),
            decay=self.decay.for_work(work),
        )
