"""How large a grid a run may have."""

import math
from dataclasses import dataclass

from recon.field.memory import check_fits, model_bytes
from recon.field.protocol import Job
from recon.field.sampling import subject_pixels
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS


@dataclass(frozen=True)
class Sizes:
    resolution: int
    max_voxels: int
    finest: float  # the most that `resolution` may rise to, in a scene with little surface


class GridBudget:
    def __init__(self, settings: VoxelSettings, job: Job) -> None:
        self._settings, self._job = settings, job
        self._side = math.sqrt(subject_pixels(job.scene.train))
        self._voxel_bytes = 1.3 * 20 * (CHANNELS[settings.shading] + 1) + 200
        self._most_voxels = model_bytes(job) / self._voxel_bytes

    def under(self, recipe: Recipe) -> Sizes:
        """As fine as the run has the steps to fit, the photos have the pixels for, and memory holds."""
        limits = recipe.cells_a_pixel * self._side, math.sqrt(self._most_voxels / recipe.layers)
        finest = self._settings.resolution or max(
            min(*limits, recipe.most_resolution), recipe.least_resolution
        )
        affordable = round(max(min(recipe.resolution, finest), recipe.least_resolution))
        resolution = self._settings.resolution or affordable
        return Sizes(resolution, self._settings.max_voxels or recipe.layers * resolution**2, finest)

    def check(self, sizes: Sizes) -> None:
        needed = sizes.max_voxels * self._voxel_bytes + sizes.resolution**3 / 4
        check_fits(needed, self._job.device, "voxel.resolution or voxel.max_voxels")
