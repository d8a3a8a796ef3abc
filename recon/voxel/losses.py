"""The losses of a batch of rays, with their gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon.voxel import samples as s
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
