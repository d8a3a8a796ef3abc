"""The self-check of the voxel field's kernels."""

from dataclasses import fields

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.data.scene import Photo, View
from recon.field.ranks import Ranks
from recon.kernels.checks import self_check
from recon.kernels.workspace import Workspace
from recon.learning.touched import take_touched
from recon.losses.rays import ray_losses
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.marching import Room
from recon.voxel.pixels import PixelPool, RaySampling
from recon.voxel.resampling import children, resampled
from recon.voxel.samples import Rays, Stepping
from recon.voxel.scatter import Sinks, Variation
from recon.voxel.shading import CHANNELS, initial_network
from recon.voxel.space import Space, box_frame
from recon.voxel.values import GridValues, RayPass

_RAYS = 37  # more than one block
_PASSES = (("diffuse", 32, 0.0), ("harmonics", 32, 0.0), ("samples", 32, 0.15), ("rays", 64, 0.15))


@self_check("ray marcher", tolerance=1e-3)
def _march_and_scatter(device: torch.device, generator: torch.Generator) -> dict[str, Tensor]:
    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(device)

    half = torch.full((3,), 0.5, dtype=torch.float64)
    space = Space("unbounded", box_frame(-half, half), 0.1, 50.0, (3, 3, 6))
    grid = Grid.of_cells(space, space.all_cells().to(device))
    for _ in range(2):
        present, split = normal(*grid.present.shape) < 0.7, (normal(len(grid.bricks)) > 1).nonzero()[:, 0]
        halves = children(grid, split, grid.present[split], normal(grid.rows, 1), 0.0)
        grid = resampled(grid, grid.present & present, split, halves).grid
    origins = normal(_RAYS, 3)
    rays = Rays(origins, 0.2 * normal(_RAYS, 3) - origins, normal(_RAYS).sigmoid())

    results: dict[str, Tensor] = {}
    for shading, width, sure_weight in _PASSES:
        network = initial_network(width, generator).float().to(device)
        log_density, features = 3 * normal(grid.rows, 1) - 2, normal(grid.rows, CHANNELS[shading])
        values = GridValues(grid, log_density, features, network, shading, Stepping(0.4, 0.01, 0.02))
        workspace = Workspace(grid.device)
        touched = log_density.new_zeros(grid.rows, dtype=torch.bool)
        tallies = log_density.new_zeros(len(grid), s.TALLY_SIZE)
        gradients = torch.zeros_like(log_density), torch.zeros_like(features)
        sinks = Sinks(*gradients, touched, tallies, normal(_RAYS), normal(_RAYS, 2))
        room = Room(100 * _RAYS, torch.ones_like(rays.offsets), origins.new_zeros(1, dtype=torch.int64))
        ray_pass = RayPass(
            values, rays, workspace, True, sure_weight, by_rays=True, room=room if sure_weight else None
        )
        d_totals = 0.1 * normal(_RAYS, s.RAY_TOTALS)
        d_totals[:, s.PATH_SUM] = 0
        variation = Variation(log_density, features, 4.0, 2.0)
        d_network, d_origins, d_directions = ray_pass.backward(
            normal(_RAYS, 3), d_totals, sinks, normal(_RAYS, 4), variation
        )
        rows = take_touched(touched, workspace)
        found = {"color": ray_pass.color, "totals": ray_pass.totals, **vars(sinks)}
        found |= {"the origins' gradient": d_origins, "the directions' gradient": d_directions}
        if d_network is not None:
            found["the network's gradient"] = d_network
        found["touched rows"] = rows[rows >= 0].sort().values
        results |= {f"{name} ({shading})": result for name, result in found.items()}
    return results


@self_check("rays and their losses")
def _draw_and_compare(device: torch.device, generator: torch.Generator) -> dict[str, Tensor]:
    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32).to(device)

    views = []
    for width, height, channels in ((21, 13, 4), (9, 30, 3)):
        camera = Camera.look_at((width, -20, 5), (0, 0, 0), (0, 0, 1), width, height, 50)
        pixels = torch.randint(256, (height, width, channels), generator=generator, dtype=torch.uint8)
        views.append(View.from_photo("", camera, Photo(pixels, ignore=pixels[..., 0] > 200)))
    pool, count = PixelPool(views, range(len(views)), device, RaySampling()), 4 * _RAYS
    pool.record(pool.draw(_RAYS, 1, uniform(3)), uniform(_RAYS))
    pool.refresh(Ranks(), RaySampling())
    results: dict[str, Tensor] = {}
    for background in (uniform(3), None):
        batch = pool.draw(count, 2**55 + 3, background, 0.1)
        losses = ray_losses(
            uniform(count, 3), uniform(count, s.RAY_TOTALS), batch, 0.3, 0.2, Workspace(batch.weights.device)
        )
        found = {part.name: getattr(batch, part.name) for part in fields(batch)} | vars(losses)
        results |= {f"{name} ({batch.background.ndim}D background)": value for name, value in found.items()}
    return results
