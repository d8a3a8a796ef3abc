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
    samples = Samples(
        take("places", room.samples, s.PLACE_SIZE, dtype=torch.int32),
        take("values", room.samples, s.SAMPLE_SIZE),
        take("starts", count + 1, dtype=torch.int64),
        stepping.step,
    )
    counting = pack("SampleArgs", device, starts=samples.starts, rays=count)
    cuda.launch_threads(
        "march", "march", pack("MarchArgs", device, **members, samples=counting), count * cuda.WARP
    )
    counts = cuda.scan_arguments("sample_counts", count + 1, workspace)
    fitting = pack(
        "FitArgs", device, samples=samples.arguments, counts=counts, weights=room.weights, wanted=room.wanted
    )
    cuda.launch("march", "sum_counts", fitting, count // s.SCAN_BLOCK + 1, s.SCAN_BLOCK)
    cuda.launch_threads("march", "fit_rays", fitting, count + 1)
    cuda.launch_threads(
        "march", "march", pack("MarchArgs", device, **members, samples=samples.arguments), count * cuda.WARP
    )
    return samples
