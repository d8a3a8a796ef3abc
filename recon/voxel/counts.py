"""How the training photos see the grid: by how many views, with how many pixels, and how finely."""

import math
from dataclasses import dataclass
from typing import Self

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
from recon.voxel.space import BRICK, owning_charts

DVGO_STEP = 0.5


def count_views(grid: Grid, cameras: list[Camera], ranks: Ranks) -> Tensor:
    """(rows, 1), whatever hides them. As in DVGO, a view counts where the trilinear weights of its pixels'
    samples, half a cell apart, sum past 1. Heavier rays stand in for the pixels: about one a cell."""
    workspace, stepping = Workspace(grid.device), Stepping(1.0, 0.0, 0.0)
    counts = torch.zeros(grid.rows, 1, device=grid.device)
    sums = torch.empty_like(counts)
    across = max(float(grid.space.cells.max()), 48)
    for camera in cameras[ranks.rank :: ranks.size]:
        shrink = min(across / math.sqrt(camera.width * camera.height), 1)
        sparse = camera.resized(math.ceil(camera.width * shrink), math.ceil(camera.height * shrink))
        heaviness = camera.width * camera.height / (sparse.width * sparse.height) * stepping.step / DVGO_STEP
        sums.zero_()
        for rays in ray_runs(*sparse.rays(grid.device)):
            samples = march(grid, None, rays, stepping, workspace)
            scatter(grid, samples, sums.new_ones(len(samples)), None, Sinks(sums), workspace)
        counts += sums > 1 / heaviness
    ranks.sum(counts)
    return counts


@dataclass(frozen=True)
class Sight:
    """What the training rays have told of each brick, so that nothing counts behind a surface."""

    error: Tensor  # (bricks,): the squared error of the pixels that show it, in proportion
    pixels: Tensor  # how many those are, for each cell of one face
    width: Tensor  # of a cell, in the pixels of a typical view

    @classmethod
    def of(cls, grid: Grid, tallies: Tensor, pixels_a_ray: float) -> Self:
        sums, cell = grid.brick_sums(tallies) + 1e-12, 0.5 ** grid.bricks[:, 3:].to(tallies)
        centres = (grid.bricks[:, :3] + 0.5) * BRICK * cell
        steps = torch.eye(4, device=grid.device)[:, None, :3] * cell
        ends = grid.world_points(centres + steps, owning_charts(grid.charts, centres))
        edges = (ends[:3] - ends[3]).norm(dim=2)
        face = edges.prod(0) / edges.amax(0)  # far cells are long in depth
        width = (face * sums[:, s.PIXELS] / sums[:, s.AREA]).sqrt()
        return cls(sums[:, s.MISFIT], sums[:, s.PIXELS] * pixels_a_ray / BRICK**2, width)

    @property
    def views(self) -> Tensor:
        return self.pixels / self.width.square()
