"""View counts: how many training views see each voxel."""

import math

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.field.ranks import Ranks
from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.field import ray_runs
from recon.voxel.grid import Grid
from recon.voxel.marching import march
from recon.voxel.samples import Stepping
from recon.voxel.scatter import Sinks, scatter

DVGO_STEP = 0.5


def count_views(
    grid: Grid,
    cameras: list[Camera],
    ranks: Ranks,
    log_density: Tensor | None = None,
    rays_a_cell: float = 1.0,
) -> Tensor:
    """(rows, 1). A view counts where the trilinear weights of its pixels' samples, half a cell apart,
    sum past 1.

    Given a density, each sample weighs only the light that reaches it, so a view does not count behind
    a surface. Fewer and heavier rays stand in for the pixels: about `rays_a_cell` across each cell.
    """
    workspace, stepping = Workspace(grid.device), Stepping(1.0, 0.0, 0.05)
    counts = torch.zeros(grid.rows, 1, device=grid.device)
    sums = torch.empty_like(counts)
    across = max(rays_a_cell * float(grid.space.cells.max()), 48)
    for camera in cameras[ranks.rank :: ranks.size]:
        shrink = min(across / math.sqrt(camera.width * camera.height), 1)
        sparse = camera.resized(math.ceil(camera.width * shrink), math.ceil(camera.height * shrink))
        heaviness = camera.width * camera.height / (sparse.width * sparse.height) * stepping.step / DVGO_STEP
        sums.zero_()
        for rays in ray_runs(*sparse.rays(grid.device)):
            samples = march(grid, log_density, rays, stepping, workspace)
            light = samples.values[:, s.LIGHT_LEFT] + samples.values[:, s.SAMPLE_WEIGHT]
            scatter(grid, samples, light, None, Sinks(sums), workspace)
        counts += sums > 1 / heaviness
    ranks.sum(counts)
    return counts
