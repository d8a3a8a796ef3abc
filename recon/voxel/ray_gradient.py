"""Carries samples' gradients on to the origins and directions of their rays."""

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Rays, Samples

Pair = tuple[Tensor, Tensor]


@torch.enable_grad()
def _reference_ray_gradients(
    grid: Grid,
    tables: Pair,
    rays: Rays,
    samples: Samples,
    gradients: Pair,
    d_totals: Tensor,
    workspace: Workspace,
) -> Pair:
    leaves = [tensor.detach().requires_grad_() for tensor in (rays.origins, rays.directions)]
    cells, ray = samples.places[:, s.CELL], samples.places[:, s.RAY]
    fractions, depths = reference.follow_rays(grid, samples, *leaves)
    log_density, features = (reference.interpolate(grid, cells, fractions, table) for table in tables)
    loss = log_density[:, 0] @ gradients[0] + (features * gradients[1]).sum()
    loss += (samples.values[:, s.SAMPLE_WEIGHT] * depths) @ d_totals[ray, s.DEPTH_SUM]
    d_origins, d_directions = torch.autograd.grad(loss, leaves)
    return d_origins, d_directions


@with_twin(_reference_ray_gradients, like=lambda grid, tables, *_: tables[0])
def ray_gradients(
    grid: Grid,
    tables: Pair,
    rays: Rays,
    samples: Samples,
    gradients: Pair,
    d_totals: Tensor,
    workspace: Workspace,
) -> Pair:
    """`tables` and the samples' `gradients` are of the log density and the features.

    How the distortion depends on a chart's length is left out.
    """
    d_origins, d_directions = rays.origins.new_empty(2, *rays.origins.shape)
    arguments = pack(
        "RayGradientArgs",
        grid.device,
        grid=grid.arguments,
        samples=samples.arguments,
        origins=rays.origins,
        directions=rays.directions,
        log_density=tables[0],
        table=cuda.aligned(tables[1]),
        d_log_density=gradients[0],
        d_features=gradients[1],
        d_totals=d_totals,
        d_places=workspace.take("d_places", len(samples), 3),
        d_origins=d_origins,
        d_directions=d_directions,
        channels=tables[1].shape[1],
        near=grid.space.near,
        far=grid.space.far,
    )
    launch("ray_gradient", "place_gradients", arguments, threads=len(samples))
    launch("ray_gradient", "ray_gradients", arguments, threads=samples.rays)
    return d_origins, d_directions
