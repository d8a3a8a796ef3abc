"""Marching on a GPU: once to count each ray's samples, and again to write them in their places."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Rays, Samples, Stepping


@dataclass(frozen=True)
class Room:
    """Space for samples that is set aside ahead, so that the host need not wait for their count."""

    samples: int
    weights: Tensor  # (R,): that of a ray whose samples do not fit becomes 0, and the ray gets none
    wanted: Tensor  # (1,) int64: gains the number of samples, fitting or not


def march_within(
    room: Room, grid: Grid, log_density: Tensor, rays: Rays, stepping: Stepping, workspace: Workspace
) -> Samples:
    take, device, count = workspace.take, workspace.device, len(rays.origins)
    members = {
        "grid": grid.arguments,
        "log_density": log_density,
        "near": grid.space.near,
        "far": grid.space.far,
    }
    members |= vars(rays) | vars(stepping)
    counted = take("counted", count + 1, dtype=torch.int64)
    counting = pack("SampleArgs", device, starts=counted, rays=count)
    cuda.launch_threads(
        "march", "march", pack("MarchArgs", device, **members, samples=counting), count * cuda.WARP
    )
    counted[1:].cumsum_(0)
    samples = Samples(
        take("places", room.samples, s.PLACE_SIZE, dtype=torch.int32),
        take("values", room.samples, s.SAMPLE_SIZE),
        take("starts", count + 1, dtype=torch.int64),
        stepping.step,
    )
    fitting = pack(
        "FitArgs",
        device,
        samples=samples.arguments,
        counted=counted,
        weights=room.weights,
        wanted=room.wanted,
    )
    cuda.launch_threads("march", "fit_rays", fitting, count)
    cuda.launch_threads(
        "march", "march", pack("MarchArgs", device, **members, samples=samples.arguments), count * cuda.WARP
    )
    return samples
