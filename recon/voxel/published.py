"""The recipe of DVGO v2 (Sun et al. 2022) on our grid, as a control for the defaults."""

import math
from dataclasses import dataclass
from typing import Self

from recon.field.protocol import Job
from recon.voxel.marching import Marching
from recon.voxel.pixels import RaySampling
from recon.voxel.rates import Rates
from recon.voxel.recipe import Recipe
from recon.voxel.regularizers import Regularizers
from recon.voxel.sizes import GridSize
from recon.voxel.timeline import Timeline
from recon.voxel.work import Work

COARSE_SHARE = 0.2


@dataclass(frozen=True)
class FixedRays:
    first_rays: int

    def factor(self, job: Job) -> int:
        return 1

    def wanted(self, rays: int, samples: int, factor: int, voxels: int, is_fine: bool) -> int:
        return self.first_rays


@dataclass(frozen=True)
class ExponentialDecay:
    """Each stage starts at the full rate, which falls to a tenth over the fine stage's length."""

    def for_work(self, work: Work) -> Self:
        return self

    def factor(self, progress: float, batches: float, is_fine: bool) -> float:
        return 0.1 ** (max(progress - COARSE_SHARE * is_fine, 0) / (1 - COARSE_SHARE))


DVGO = Recipe(
    # Neither the photos nor a budget limit the grid.
    size=GridSize(
        coarse_resolution=100, resolution=160, cells_a_pixel=160, layers=160, surface_share=0, width=64
    ),
    timeline=Timeline(coarse_share=COARSE_SHARE, full_size_at=0.2, replan_ratio=math.inf),
    batch=FixedRays(8192),
    sampling=RaySampling(draw_exponent=0.0, random_background_until=0.0),
    marching=Marching(
        step=0.5,
        render_step=1.0,
        initial_alpha=1e-6,
        coarse_min_alpha=1e-7,
        min_alpha=1e-4,
        min_transmittance=1e-3,
        sure_weight=0.0,
    ),
    regularizers=Regularizers(
        entropy=1e-3,
        distortion=0.0,
        density_variation=0.0,
        object_density_variation=0.0,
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
    voxel_rate="coarse",
    short_run=None,
)
