"""The recipe of DVGO v2 (Sun et al. 2022) on our grid, as a control for the defaults."""

import math
from dataclasses import dataclass
from typing import Self

from recon.field.protocol import Job, State
from recon.voxel.learner import VoxelLearner
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings


@dataclass(frozen=True)
class PublishedRecipe(Recipe):
    replan_ratio: float = math.inf
    resolution: float = 160
    cells_a_pixel: float = 160  # no limit
    layers: int = 160  # no budget
    surface_share: float = 0.0
    coarse_resolution: int = 100
    coarse_share: float = 0.2
    full_size_at: float = 0.2
    initial_alpha: float = 1e-6
    coarse_density_rate: float = 0.1
    coarse_feature_rate: float = 0.1
    density_rate: float = 0.1
    feature_rate: float = 0.1
    network_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.99
    voxel_beta2: float = 0.99
    width: int = 64
    first_rays: int = 8192
    step: float = 0.5
    render_step: float = 1.0
    coarse_min_alpha: float = 1e-7
    min_alpha: float = 1e-4
    min_transmittance: float = 1e-3
    sure_weight: float = 0.0
    draw_exponent: float = 0.0
    random_background_until: float = 0.0
    distortion: float = 0.0
    density_variation: float = 0.0
    object_density_variation: float = 0.0
    feature_variation: float = 0.0

    def for_work(self, batches: float, batch_factor: int, pixels: int) -> Self:
        return self

    def rate_at(self, progress: float, batches: float, coarse: bool) -> float:
        """Each stage starts at the full rate, which falls to a tenth over the fine stage's length."""
        return 0.1 ** (max(progress - (0 if coarse else self.coarse_share), 0) / (1 - self.coarse_share))


class PublishedLearner(VoxelLearner):
    def __init__(self, settings: VoxelSettings, job: Job, state: State | None = None) -> None:
        super().__init__(settings.model_copy(update={"voxel_rate": "coarse"}), job, state, PublishedRecipe())

    def _batch_rays(self, rays: int, samples: int) -> int:
        return self._recipe.first_rays
