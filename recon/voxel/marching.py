"""Finds the samples of rays."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon import cuda
from recon.errors import InputError
from recon.kernels.dispatch import backend_for, launch, with_twin
from recon.kernels.structs import Arguments, pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Rays, Samples, Stepping


@dataclass(frozen=True)
class Marching:
    """How training steps along its rays. Alphas are those of one step."""

    step: float = 1.3  # in cells
    render_step: float = 0.5  # of a training step, whose coarseness the rays' random offsets average out
    coarse_min_alpha: float = 1e-5
    min_alpha: float = 0.01
    min_transmittance: float = 0.01
    sure_weight: float = 0.12  # a lighter sample only sometimes gets a gradient

    def stepping(self, min_alpha: float) -> Stepping:
        return Stepping(self.step, min_alpha, self.min_transmittance)


@dataclass(frozen=True)
class Room:
    """A GPU's space for samples, set aside ahead, so that the host need not wait for their count."""

    samples: int
    weights: Tensor  # (R,): that of a ray whose samples do not fit becomes 0, and the ray gets none
    wanted: Tensor  # (1,) int64: gains the number of samples, fitting or not


def _reference_march(
    grid: Grid, log_density: Tensor | None, rays: Rays, stepping: Stepping, *_: object, **__: object
) -> Samples:
    return reference.march(grid, log_density, rays, stepping)


@with_twin(_reference_march, like=lambda grid, log_density, rays, *_, **__: rays.origins)
def march(
    grid: Grid,
    log_density: Tensor | None,
    rays: Rays,
    stepping: Stepping,
    workspace: Workspace,
    room: Room | None = None,
) -> Samples:
    """With no density, every cell is clear and each of its samples is kept if `min_alpha` is 0."""
    members = {"grid": grid.arguments, "log_density": log_density, **vars(rays), **vars(stepping)}
    members |= {"near": grid.space.near, "far": grid.space.far}
    if backend_for(rays.origins) == "cuda":
        return _march_on_cuda(members, len(rays.origins), stepping.step, workspace, room)
    return _march_on_cpu(members, len(rays.origins), stepping.step, workspace)


def check_sample_count(count: int) -> None:
    if count >= 2**31:
        raise InputError(f"these rays have {count:,} samples, and the limit is 2³¹; march fewer at a time")


def _march_on_cuda(
    members: dict[str, object], rays: int, step: float, workspace: Workspace, room: Room | None
) -> Samples:
    """Marches once to count each ray's samples, and again to write them in their places."""
    take, device = workspace.take, workspace.device
    starts = take("starts", rays + 1, dtype=torch.int64)

    def march_into(samples: Arguments) -> None:
        launch("march", "march", pack("MarchArgs", device, **members, samples=samples), threads=rays)

    march_into(pack("SampleArgs", device, starts=starts, rays=rays))
    if room is None:
        starts[:1].zero_()
        check_sample_count(count := int(starts.cumsum_(0)[-1]))
    else:
        count = room.samples
    places = take("places", count, s.PLACE_SIZE, dtype=torch.int32)
    samples = Samples(places, take("values", count, s.SAMPLE_SIZE), starts, step)
    if room is not None:
        counts = cuda.scan_arguments("sample_counts", rays + 1, workspace)
        fitting = pack(
            "FitArgs",
            device,
            samples=samples.arguments,
            counts=counts,
            weights=room.weights,
            wanted=room.wanted,
        )
        launch("march", "sum_counts", fitting, blocks=rays // s.SCAN_BLOCK + 1, block_size=s.SCAN_BLOCK)
        launch("march", "fit_rays", fitting, threads=rays + 1)
    if count:
        march_into(samples.arguments)
    return samples


def _march_on_cpu(members: dict[str, object], rays: int, step: float, workspace: Workspace) -> Samples:
    take, device = workspace.take, workspace.device
    used = take("pool_used", 1, dtype=torch.int64)
    capacity = max(workspace.capacity("pool_values") // s.SAMPLE_SIZE, 16 * rays)
    while True:
        pool = pack(
            "SampleArgs",
            device,
            places=take("pool_places", capacity, s.PLACE_SIZE, dtype=torch.int32),
            values=take("pool_values", capacity, s.SAMPLE_SIZE),
            starts=take("pool_starts", rays, 2, dtype=torch.int64),
            count=capacity,
            rays=rays,
        )
        launch("march", "march", pack("MarchArgs", device, **members, pool=pool, pool_used=used))
        count = int(used)
        check_sample_count(count)
        if count <= capacity:
            break
        capacity = count
    places, values = (
        take("places", count, s.PLACE_SIZE, dtype=torch.int32),
        take("values", count, s.SAMPLE_SIZE),
    )
    samples = Samples(places, values, take("starts", rays + 1, dtype=torch.int64), step)
    launch("march", "order_samples", pack("MarchArgs", device, pool=pool, samples=samples.arguments))
    return samples
