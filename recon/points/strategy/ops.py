"""Edits of a cloud that keep its parameters, optimizer state and strategy's state in step.

Rows are given as a mask or as row numbers. An edit that resizes the cloud also sorts it by place, which
keeps rendering fast, so row numbers from before it no longer hold.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from recon.points.cloud import Cloud
from recon.points.gaussians import ROW_SHAPES, Gaussians, rotation_matrices
from recon.points.order import spatial_order

SPLIT_SHRINK = 1.6


def duplicate(cloud: Cloud, rows: Tensor, *, remove: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Adds a copy of a Gaussian each time that `rows` names it, and drops `remove` in the same pass.

    Returns the new rows of the originals and of their copies, in the order of `rows`.
    """
    numbers = torch.arange(len(cloud), device=cloud.gaussians.means.device)
    parents, keep = numbers[rows], torch.ones_like(numbers, dtype=torch.bool)
    if remove is not None:
        keep[remove] = False
    if not keep[parents].all():
        raise ValueError("a Gaussian cannot be both copied and removed")
    kept = numbers[keep]
    sources = torch.cat([kept, parents])
    order = spatial_order(cloud.gaussians.means[sources])
    cloud.select(sources[order])
    new_row = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    return new_row[torch.searchsorted(kept, parents)], new_row[len(kept) :]


def remove(cloud: Cloud, rows: Tensor) -> None:
    duplicate(cloud, rows.new_zeros(0, dtype=torch.int64), remove=rows)


def split(cloud: Cloud, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Replaces each Gaussian by two smaller ones that are drawn from it, as in 3DGS. Returns their rows."""
    pairs = duplicate(cloud, rows)
    shrink_and_scatter(cloud, torch.cat(pairs), generator)
    return pairs


def reset_moments(cloud: Cloud, rows: Tensor | slice, names: Sequence[str] = tuple(ROW_SHAPES)) -> None:
    """The optimizer forgets the past gradients of these rows, in the named parameters."""
    cloud.optimizer.forget(names, rows)


def reset_opacity(cloud: Cloud, most: float) -> None:
    """Lowers every opacity to `most`, and resets its moments."""
    cloud.gaussians.opacity_logits.clamp_(max=math.log(most / (1 - most)))
    reset_moments(cloud, slice(None), ["opacity_logits"])


def shrink_and_scatter(cloud: Cloud, rows: Tensor, generator: torch.Generator) -> None:
    cloud.gaussians.means[rows] += random_offsets(cloud.gaussians, rows, generator)
    cloud.gaussians.log_scales[rows] -= math.log(SPLIT_SHRINK)
    reset_moments(cloud, rows)


def random_offsets(gaussians: Gaussians, rows: Tensor, generator: torch.Generator) -> Tensor:
    """(rows, 3): a sample of each Gaussian, less its mean."""
    scales = gaussians.log_scales[rows].exp()
    noise = torch.randn(len(scales), 3, generator=generator).to(scales.device) * scales
    return (rotation_matrices(gaussians.quaternions[rows]) @ noise[:, :, None])[:, :, 0]
