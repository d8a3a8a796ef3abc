"""Bounds on the size and shape of Gaussians."""

from typing import NamedTuple

import torch
from torch import Tensor

from recon import cpu, cuda
from recon.data.scene import View
from recon.field.sampling import spread_views
from recon.kernels import backend_for
from recon.kernels.structs import pack
from recon.points import splats as s
from recon.points.gaussians import Gaussians


class Restraint(NamedTuple):
    """recon/kernels/restrain.h says what these are."""

    in_full: bool
    least: float
    elongation: float
    fading: float


def camera_distances(means: Tensor, views: list[View]) -> Tensor:
    """(N, 1): how far each point is from the nearest of up to 32 cameras."""
    cameras = means.new_tensor([view.camera.position.tolist() for view in spread_views(views, 32)])
    return torch.cat([torch.cdist(run, cameras).amin(1, keepdim=True) for run in means.split(1 << 15)])


def restrain(gaussians: Gaussians, limits: Tensor, history: Tensor, restraint: Restraint) -> None:
    sizes, opacities = gaussians.log_scales, gaussians.opacity_logits
    if (backend := backend_for(sizes)) == "reference":
        sizes.clamp_(max=limits)
        if restraint.in_full:
            sizes.clamp_(min=limits + restraint.least)
            sizes.clamp_(max=sizes.sort(1).values[:, 1:2] + restraint.elongation)
            opacities.sub_(history[:, s.VIEWS, None], alpha=restraint.fading)
        return
    tables = {"log_scales": sizes, "opacity_logits": opacities, "limits": limits, "history": history}
    arguments = pack("RestrainArgs", sizes.device, **tables, count=len(sizes), **restraint._asdict())
    if backend == "cuda":
        cuda.launch_threads("rows", "restrain", arguments, len(sizes))
    else:
        cpu.run("restrain", "restrain", arguments)
