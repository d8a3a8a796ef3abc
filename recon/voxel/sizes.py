"""How large a grid, a batch and a pool of photos a run may have."""

import math
from dataclasses import dataclass

from recon.data.sampling import subject_pixels
from recon.field.protocol import Job
from recon.learning.memory import check_fits, least_of_ranks, least_usable_bytes, model_bytes, usable_bytes
from recon.learning.recipe import SHARED
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS

HOST_POOL_BYTES = 2**30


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

    def bytes_for(self, sizes: Sizes) -> float:
        return sizes.max_voxels * self._voxel_bytes + sizes.resolution**3 / 4

    def check(self, sizes: Sizes) -> None:
        check_fits(self.bytes_for(sizes), self._job.device, "voxel.resolution or voxel.max_voxels")


def host_room(job: Job) -> float:
    """The bytes of a pool in main memory."""
    return min(HOST_POOL_BYTES, max(job.scene.cache_bytes, 1))


def pool_turns(job: Job, pixels: int) -> int:
    """Photos that do not all fit in the pool take turns, the same ones on every rank."""
    room = SHARED.photo_share * usable_bytes(job.device) if job.device.type == "cuda" else host_room(job)
    return min(math.ceil(4 * pixels / least_of_ranks(job, room)), len(job.scene.train))


def batch_factor(job: Job, recipe: Recipe) -> int:
    """How many times a CPU's batch. A card with more memory has more cores to fill, too."""
    if job.device.type != "cuda":
        return 1
    factor = math.sqrt(least_usable_bytes(job) / recipe.gpu_batch_bytes)
    return min(max(round(factor), 1), recipe.most_batch_factor)
