"""The recipe of DVGO v2 (Sun et al. 2022) on our grid, as a control for the defaults."""

import math
from dataclasses import dataclass
from typing import Self

from recon.field.protocol import Job
from recon.voxel.marching import Marching
from recon.voxel.pixels import RaySampling
from recon.voxel.rates import Rates
from recon.voxel.recipe import Recipe
from recon.voxel.refining import Refining
from recon.voxel.regularizers import Regularizers
from recon.voxel.schedule import Schedule
from recon.voxel.start import Start
from recon.voxel.work import Work

COARSE_SHARE = 0.2


@dataclass(frozen=True)
class FixedRays:
    first_rays: int

    def factor(self, job: Job) -> int:
        return 1

    def wanted(self, rays: int, samples: int, factor: int, voxels: int) -> int:
        return self.first_rays


@dataclass(frozen=True)
class ExponentialDecay:
    """Each stage starts at the full rate, which falls to a tenth over the fine stage's length."""

    def for_work(self, work: Work) -> Self:
        return self

    def factor(self, progress: float, batches: float, is_fine: bool) -> float:
        return 0.1 ** (max(progress - COARSE_SHARE * is_fine, 0) / (1 - COARSE_SHARE))


DVGO = Recipe(
    start=Start(coarse_resolution=100, fog_density=1e-6, point_density=1e-6, far_density=1e-6),
    # Nothing else limits the two halvings, which give an object the cells of a tight grid of 160³.
    schedule=Schedule(
        coarse_steps=math.inf, coarse_share=COARSE_SHARE, first_change=math.inf, cells=math.inf
    ),
    refining=Refining(least_density=2e-5, least_width=0, least_pixels=0, deepest=2),
    batch=FixedRays(8192),
    sampling=RaySampling(draw_exponent=0.0, correction=1.0, random_background_until=0.0),
    marching=Marching(
        step=0.5,
        render_step=1.0,
        coarse_min_alpha=1e-7,
        min_alpha=1e-4,
        min_transmittance=1e-3,
        sure_weight=0.0,
    ),
    regularizers=Regularizers(
        entropy=1e-3,
        point_color=1e-2,
        distortion=0.0,
        density_variation=0.0,
        feature_variation=0.0,
    ),
    rates=Rates(
        coarse_density_rate=0.1,
        coarse_feature_rate=0.1,
        density_rate=0.1,
        feature_rate=0.1,
        network_rate=1e-3,
        beta1=0.9,
        voxel_beta2=0.99,
    ),
    decay=ExponentialDecay(),
    settings={"voxel_rate": "coarse", "shading": "samples"},
)
