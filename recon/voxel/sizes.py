"""How large a grid and a pool of photos a run may have."""

import math
from dataclasses import dataclass, replace
from typing import Self

from recon.data.sampling import subject_pixels
from recon.field.protocol import Job
from recon.learning.memory import PHOTO_SHARE, check_fits, least_of_ranks, model_bytes, usable_bytes
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS
from recon.voxel.work import Work

HOST_POOL_BYTES = 2**30
LEAST_RESOLUTION, MOST_RESOLUTION = 16, 1024


@dataclass(frozen=True)
class GridSize:
    """What the settings leave open."""

    coarse_resolution: int = 48
    resolution: float = 155
    cells_a_pixel: float = 1.4  # along a side of the subject, at most; a finer grid overfits
    layers: int = 24  # the budget, in squares of the resolution
    surface_share: float = 0.6  # of the budget; a scene that would fill less gets a finer grid
    width: int = 32  # of the network,
    wide_from: float = 8000  # which doubles in a run of this many batches

    def for_work(self, work: Work) -> Self:
        """A longer run fits a finer grid. With very many passes over its pixels, that grows less."""
        return replace(
            self,
            resolution=self.resolution * (work.batch_factor * work.length) ** 0.29,
            cells_a_pixel=self.cells_a_pixel * work.length ** (0.1 - 0.05 * work.saturated),
            width=self.width * (2 if work.batch_factor * work.batches >= self.wide_from else 1),
        )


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

    def under(self, size: GridSize) -> Sizes:
        """As fine as the run has the steps to fit, the photos have the pixels for, and memory holds."""
        limits = size.cells_a_pixel * self._side, math.sqrt(self._most_voxels / size.layers)
        finest = self._settings.resolution or max(min(*limits, MOST_RESOLUTION), LEAST_RESOLUTION)
        affordable = round(max(min(size.resolution, finest), LEAST_RESOLUTION))
        resolution = self._settings.resolution or affordable
        return Sizes(resolution, self._settings.max_voxels or size.layers * resolution**2, finest)

    def bytes_for(self, sizes: Sizes) -> float:
        return sizes.max_voxels * self._voxel_bytes + sizes.resolution**3 / 4

    def check(self, sizes: Sizes) -> None:
        check_fits(self.bytes_for(sizes), self._job.device, "voxel.resolution or voxel.max_voxels")


def host_room(job: Job) -> float:
    """The bytes of a pool in main memory."""
    return min(HOST_POOL_BYTES, max(job.scene.cache_bytes, 1))


def pool_turns(job: Job, pixels: int) -> int:
    """Photos that do not all fit in the pool take turns, the same ones on every rank."""
    room = PHOTO_SHARE * usable_bytes(job.device) if job.device.type == "cuda" else host_room(job)
    return min(math.ceil(4 * pixels / least_of_ranks(job, room)), len(job.scene.train))


def training_pixels(job: Job) -> int:
    return sum(view.camera.width * view.camera.height for view in job.scene.train)
