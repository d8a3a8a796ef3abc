"""Bounds on the size and shape of Gaussians."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recon.data.covering import covering_views
from recon.data.scene import View
from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack
from recon.points import splats as s
from recon.points.gaussians import Gaussians


class StepBounds(NamedTuple):
    """recon/kernels/clamp.h says what these are."""

    in_full: bool
    least: float
    elongation: float
    fading: float


def camera_positions(views: list[View]) -> Tensor:
    """(cameras, 3): enough of them that every part of the scene has one near."""
    return torch.tensor([view.camera.position.tolist() for view in covering_views(views, 32)])


def camera_extent(views: list[View]) -> float:
    """3DGS's unit of length: 1.1 times the radius of the cameras."""
    positions = np.array([view.camera.position for view in views])
    return 1.1 * float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0


def camera_distances(means: Tensor, cameras: Tensor) -> Tensor:
    """(N, 1): how far each point is from the nearest of the `cameras` (V, 3).

    Each run of points meets only the cameras around it, which are few if `means` are in `spatial_order`.
    """
    cameras, distances = cameras.to(means), []
    for run in means.nan_to_num(0, 0, 0).split(1 << 13):
        middle = run.mean(0)
        points, others = run - middle, cameras - middle  # far from the origin, cdist's squares would cancel
        away = others.norm(dim=1)
        around = others[away <= away.min() + 2 * points.norm(dim=1).max()]
        distances.append(torch.cdist(points, around).amin(1, keepdim=True))
    return torch.cat(distances)


def _reference_clamp(gaussians: Gaussians, limits: Tensor, history: Tensor, bounds: StepBounds) -> None:
    sizes, opacities = gaussians.log_scales, gaussians.opacity_logits
    sizes.clamp_(max=limits)
    if bounds.in_full:
        sizes.clamp_(min=limits + bounds.least)
        sizes.clamp_(max=sizes.sort(1).values[:, 1:2] + bounds.elongation)
        opacities.sub_(history[:, s.VIEWS, None], alpha=bounds.fading)


@with_twin(_reference_clamp, like=lambda gaussians, *_: gaussians.log_scales)
def clamp_gaussians(gaussians: Gaussians, limits: Tensor, history: Tensor, bounds: StepBounds) -> None:
    sizes, opacities = gaussians.log_scales, gaussians.opacity_logits
    tables = {"log_scales": sizes, "opacity_logits": opacities, "limits": limits, "history": history}
    arguments = pack("ClampArgs", sizes.device, **tables, count=len(sizes), **bounds._asdict())
    launch("clamp", "clamp_gaussians", arguments, threads=len(sizes))
