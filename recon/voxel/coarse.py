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
from recon.voxel.pixels import RaySampling
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings
from recon.voxel.work import SHORT_RUN

STEPS, MOST_STEPS = 245, 600  # a longer run takes more, by the root
MIN_ALPHA = 1e-3

log = logging.getLogger(__name__)


class CoarseSurface:
    def __init__(self, job: Job) -> None:
        wanted = STEPS * math.sqrt(expected_batches(job, 0, 0) / SHORT_RUN) / job.batches_of_all_ranks
        steps = min(math.ceil(wanted), MOST_STEPS)
        log.info("Finding initial points with %d steps of a coarse voxel grid", steps)
        recipe = replace(Recipe(), schedule=None, sampling=RaySampling(random_background_until=1))
        learner = VoxelLearner(VoxelSettings(), job, recipe=recipe)
        for step in range(steps):
            learner.step(step, step / steps)
        values = replace(learner.field.values, stepping=recipe.marching.stepping(MIN_ALPHA))
        self._field = VoxelField(values, learner.field.multipliers)

    def hits(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each ray's depth and alpha, and the rate, which follows the view count, of what it hits."""
        device = self._field.values.grid.device
        rates, totals = self._field.rates_along(origins.to(device), directions.to(device))
        return mean_depth(totals).cpu(), totals[:, s.ALPHA].cpu(), rates.cpu()
