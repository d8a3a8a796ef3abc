"""How large a grid and a pool of photos a run may have."""

import math

from recon.field.protocol import Job
from recon.learning.memory import PHOTO_SHARE, check_fits, least_of_ranks, model_bytes, usable_bytes
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS

HOST_POOL_BYTES = 2**30
LAYERS = 24  # the cells of a uniform grid's surfaces, in squares of its side


def cell_bytes(settings: VoxelSettings) -> float:
    """At the peak, while the grid changes. A cell has about 1.4 rows, each with a gradient and moments."""
    return 1.4 * 20 * (CHANNELS[settings.shading] + 1) + 200


def most_cells(settings: VoxelSettings, job: Job) -> float:
    fitting = model_bytes(job) / cell_bytes(settings)
    given = settings.max_voxels or LAYERS * (settings.resolution or 0) ** 2
    check_fits(given * cell_bytes(settings), job.device, "voxel.resolution or voxel.max_voxels")
    return given or fitting


def host_room(job: Job) -> float:
    """The bytes of a pool in main memory."""
    return min(HOST_POOL_BYTES, max(job.scene.cache_bytes, 1))


def pool_turns(job: Job, pixels: int) -> int:
    """Photos that do not all fit in the pool take turns, the same ones on every rank."""
    room = PHOTO_SHARE * usable_bytes(job.device) if job.device.type == "cuda" else host_room(job)
    return min(math.ceil(4 * pixels / least_of_ranks(job, room)), len(job.scene.train))


def training_pixels(job: Job) -> int:
    return sum(view.camera.width * view.camera.height for view in job.scene.train)
