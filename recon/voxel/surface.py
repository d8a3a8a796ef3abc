"""Where rays meet the surface of a grid, from their samples."""

import math

import torch
from torch import Tensor

from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Rays, Samples
from recon.voxel.space import chart_parts

LEAST_WEIGHT = 0.03  # a lighter sample has no say in its ray's normal


def surface_along(grid: Grid, log_density: Tensor, rays: Rays, samples: Samples) -> Tensor:
    """(R, 5): the depth and normal of each ray's skin, and its alpha. The normal is of any length."""
    ray, weights = samples.places[:, s.RAY], samples.values[:, s.SAMPLE_WEIGHT]
    found = weights.new_zeros(samples.rays, 5)
    found[:, 4].index_add_(0, ray, weights)

    lit = samples.values[:, s.LIGHT_LEFT] > 1 - s.SKIN_SHARE
    is_skin = ~lit
    is_skin[1:] &= lit[:-1] | (ray[1:] != ray[:-1])
    chosen = (is_skin | (weights > LEAST_WEIGHT)).nonzero()[:, 0]
    values, (cell, ray) = samples.values[chosen], samples.places[chosen][:, [s.CELL, s.RAY]].T
    directions, is_skin = rays.directions[ray], is_skin[chosen]
    points = rays.origins[ray] + values[:, s.SAMPLE_DEPTH, None] * directions
    jacobians = _grid_jacobians(grid, cell, points) * 2 ** samples.places[chosen, s.LEVEL, None, None]

    # A sample stands for the step around it, in which light falls off exponentially.
    light = values[:, s.LIGHT_LEFT] + values[:, s.SAMPLE_WEIGHT]
    steps = ((light.log() - math.log(1 - s.SKIN_SHARE)) / values[:, s.THICKNESS]).clamp(0, 1) - 0.5
    pace = (jacobians * directions[:, None]).sum(2).norm(dim=1)
    depths = values[:, s.SAMPLE_DEPTH] + steps * samples.step / pace
    found[ray[is_skin], 0] = depths[is_skin]

    slopes = _trilinear_slopes(log_density[:, 0][grid.corners[cell]], values[:, :3])
    normals = -(slopes[:, :, None] * jacobians).sum(1)
    is_facing = (normals * directions).sum(1) < 0
    found[:, 1:4].index_add_(0, ray, normals * (values[:, s.SAMPLE_WEIGHT] * is_facing)[:, None])
    found[:, 1:4] -= 1e-6 * rays.directions  # which decides where density never rises
    return found


def _grid_jacobians(grid: Grid, cells: Tensor, points: Tensor) -> Tensor:
    """(N, 3, 3): the place in cells of level 0 by the point in the world."""
    matrices = chart_parts(grid.charts)[0].to(points.dtype)[grid.cell_charts[cells]]
    place, w = ((matrices[..., :3] * points[:, None]).sum(2) + matrices[..., 3])[..., None].split(3, 1)
    return (matrices[:, :3, :3] - place / w * matrices[:, 3:, :3]) / w


def _trilinear_slopes(corners: Tensor, fractions: Tensor) -> Tensor:
    """(N, 8) and (N, 3) to (N, 3)."""
    slopes = []
    for axis in range(3):
        rises = corners.view(-1, 2, 2, 2).diff(dim=1 + axis).view(-1, 2, 2)
        first, second = (fractions[:, other] for other in range(3) if other != axis)
        edges = rises[:, 0].lerp(rises[:, 1], first[:, None])
        slopes.append(edges[:, 0].lerp(edges[:, 1], second))
    return torch.stack(slopes, 1)
