"""The coarse stage by itself: a quick, rough idea of where a scene's surfaces are."""

import logging
import math
from dataclasses import replace

from torch import Tensor

from recon.field.protocol import Job
from recon.field.render import mean_depth
from recon.learning.schedule import expected_batches
from recon.voxel import samples as s
from recon.voxel.field import VoxelField
from recon.voxel.learner import VoxelLearner
from recon.voxel.recipe import Recipe
from recon.voxel.samples import Stepping
from recon.voxel.settings import VoxelSettings

log = logging.getLogger(__name__)


class CoarseSurface:
    def __init__(self, job: Job, recipe: Recipe) -> None:
        wanted = (
            recipe.seed_steps
            * math.sqrt(expected_batches(job, 0, 0) / recipe.short_run)
            / job.batches_of_all_ranks
        )
        steps = min(math.ceil(wanted), recipe.most_seed_steps)
        log.info("Seeding points from %d steps of a coarse voxel grid", steps)
        settings = VoxelSettings(resolution=recipe.coarse_resolution)
        learner = VoxelLearner(settings, job, recipe=replace(recipe, random_background_until=1))
        for step in range(steps):
            learner.coarse_step(step, step / steps)
        stepping = Stepping(recipe.step, recipe.seed_min_alpha, recipe.min_transmittance)
        self._field = VoxelField(replace(learner.field.values, stepping=stepping), learner.field.multipliers)

    def hits(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each ray's depth and alpha, and the rate, which follows the view count, of what it hits."""
        device = self._field.values.grid.device
        rates, totals = self._field.rates_along(origins.to(device), directions.to(device))
        return mean_depth(totals).cpu(), totals[:, s.ALPHA].cpu(), rates.cpu()
