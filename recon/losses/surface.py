"""Losses that draw a field into thin, smooth surfaces.

They leave out pixels whose mean depth is over `deepest` times their skin's. Those show a background through a
fringe. Made solid, the fringe would grow over a plain sky until it stood among the cameras.
"""

import math

import torch
from torch import Tensor

from recon.field.batch import ImageBatch
from recon.field.loss import FusedResult, LossInputs
from recon.field.render import TOTAL, BatchRendering
from recon.field.surface import SOLID
from recon.kernels.dispatch import launch
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.losses.terms import Term


def spread_loss(inputs: LossInputs, limit: float = math.inf, deepest: float = math.inf) -> Tensor:
    """How far what a pixel shows is spread along its ray: the depth distortion of Mip-NeRF 360 and 2DGS.

    A pixel's loss levels off at `limit`, so that a deep haze is not made solid wherever it happens to begin.
    """
    spreads = inputs.render.totals[..., TOTAL.DISTORTION]
    spreads = spreads * (1 + (spreads / limit).square()).rsqrt()
    return (_weights(inputs, deepest) * spreads).mean() / inputs.render.path_across


def spread_kernel(
    render: BatchRendering,
    weight: float,
    so_far: FusedResult,
    workspace: Workspace,
    limit: float = math.inf,
    deepest: float = math.inf,
) -> Tensor:
    term = Term(render, weight / render.path_across, so_far, workspace)
    arguments = pack(
        "SpreadArgs", workspace.device, term=term.arguments, per_limit=1 / limit, deepest=deepest
    )
    term.launch("spread_loss", arguments)
    return term.terms


def normal_loss(inputs: LossInputs, deepest: float = math.inf) -> Tensor:
    """Turns each splat to lie along the surface that the depth shows (2DGS). Only images have one."""
    batch = inputs.batch
    assert isinstance(batch, ImageBatch)
    planes = inputs.render.totals.permute(2, 0, 1)
    with torch.no_grad():
        points = batch.camera.rays(planes.device)[1].permute(2, 0, 1).contiguous() * planes[TOTAL.SKIN_DEPTH]
        down, across = points[:, 2:, 1:-1] - points[:, :-2, 1:-1], points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
        normals = torch.linalg.cross(down, across, dim=0)
        weights = (_weights(inputs, deepest) * (planes[TOTAL.ALPHA] > SOLID))[1:-1, 1:-1]
        # The loss is the sum of weight × (1 - cosine) over a pixel's splats, which is linear in the planes.
        slopes = torch.zeros_like(planes)
        slopes[TOTAL.ALPHA, 1:-1, 1:-1] = weights
        slopes[TOTAL.NORMAL_SUM :, 1:-1, 1:-1] = normals * (
            -weights * (normals.square().sum(0) + 1e-30).rsqrt()
        )
    return (planes * slopes).sum() / batch.weights.numel()


def normal_kernel(
    render: BatchRendering,
    weight: float,
    so_far: FusedResult,
    workspace: Workspace,
    deepest: float = math.inf,
) -> Tensor:
    term, rays = Term(render, weight, so_far, workspace), workspace.take("rays", 2, *render.totals.shape[:2])
    arguments = pack(
        "NormalArgs", workspace.device, term=term.arguments, rays=rays, least_alpha=SOLID, deepest=deepest
    )
    launch("terms", "find_rays", arguments, threads=rays[0].numel())
    term.launch("normal_loss", arguments)
    return term.terms


def _weights(inputs: LossInputs, deepest: float) -> Tensor:
    totals = inputs.render.totals
    return inputs.batch.weights * ~(totals[..., TOTAL.DEPTH_SUM] > deepest * totals[..., TOTAL.SKIN_DEPTH])
