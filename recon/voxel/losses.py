"""The losses of a batch of rays, with their gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon.kernels import backend_for
from recon.kernels.structs import pack
from recon.voxel import samples as s
from recon.voxel.dispatch import dispatch
from recon.voxel.pixels import Batch


@dataclass(frozen=True)
class LossWeights:
    """Beside the mean squared error."""

    entropy: float
    point_color: float
    distortion: float  # for paths measured in cells


@dataclass(frozen=True)
class Losses:
    errors: Tensor  # (R,): squared error
    terms: Tensor  # the weighted means of the squared error, the background entropy and the distortion
    d_color: Tensor
    d_totals: Tensor
    targets: Tensor  # for the per-point colour loss


def ray_losses(
    color: Tensor, totals: Tensor, batch: Batch, background: Tensor, weights: LossWeights
) -> Losses:
    """`color` is premultiplied. `background` is (3,) or (R, 3)."""
    if backend_for(color) == "reference":
        return _reference_losses(color, totals, batch, background, weights)
    rays, new = len(color), color.new_empty
    outputs = {"errors": new(rays), "terms": new(3, rays), "d_color": new(rays, 3), "targets": new(rays, 4)}
    outputs["d_totals"] = torch.empty_like(totals)
    inputs = {"color": color.contiguous(), "totals": totals, "colors": batch.colors, "weights": batch.weights}
    arguments = pack(
        "RayLossArgs",
        color.device,
        **inputs,
        **outputs,
        **vars(weights),
        background=background,
        background_stride=3 * (background.ndim - 1),
        rays=rays,
    )
    dispatch("rays", "ray_losses", arguments, color, rays)
    return Losses(**outputs | {"terms": outputs["terms"].sum(1)})


def _reference_losses(
    color: Tensor, totals: Tensor, batch: Batch, background: Tensor, weights: LossWeights
) -> Losses:
    share, alpha = batch.weights / len(color), totals[:, s.ALPHA]
    target = torch.lerp(background, batch.colors[:, :3], batch.colors[:, 3:])
    difference = torch.addcmul(color - target, 1 - alpha[:, None], background)
    errors = difference.square().mean(1)
    sure = alpha.clamp(1e-4, 1 - 1e-4)
    log_opaque, log_clear = sure.log(), (1 - sure).log()
    entropy = -torch.lerp(log_clear, log_opaque, sure)

    d_color = difference * (share[:, None] * (2 / 3))
    d_totals = torch.zeros_like(totals)
    d_totals[:, s.ALPHA] = (log_clear - log_opaque) * share * weights.entropy - (d_color * background).sum(1)
    d_totals[:, s.DISTORTION] = share * weights.distortion
    targets = batch.colors.clone()
    targets[:, 3] *= share * weights.point_color
    terms = (
        torch.stack([errors, entropy * weights.entropy, totals[:, s.DISTORTION] * weights.distortion]) @ share
    )
    return Losses(errors, terms, d_color, d_totals, targets)
