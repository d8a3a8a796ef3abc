"""The differentiable rasterizer."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recon.data.camera import Camera
from recon.field.protocol import Color, Rendering
from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.blending import Size, blend
from recon.points.gaussians import Gaussians
from recon.points.projector import Projection


def rasterize(gaussians: Gaussians, camera: Camera, background: Color = (0.0, 0.0, 0.0)) -> Rendering:
    """Renders Gaussians. Colour, depth and alpha are differentiable by every parameter; colour is not
    clamped."""
    splats = project(gaussians, camera)
    color = _Blend.apply(splats, (camera.width, camera.height), tuple(background))
    depth, alpha = blended_mean(splats, splats[:, s.DEPTH], camera)
    return Rendering(color.permute(1, 2, 0), depth, alpha)


def project(gaussians: Gaussians, camera: Camera) -> Tensor:
    return _Project.apply(camera, *gaussians.tensors().values())


def blended_mean(splats: Tensor, values: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """Each pixel's weighted mean of one value a splat, and its alpha."""
    channels = torch.stack([values, torch.ones_like(values), torch.zeros_like(values)], 1)
    recoloured = torch.cat([splats[:, : s.RED], channels, splats[:, s.DEPTH :]], 1)
    total, alpha, _ = _Blend.apply(recoloured, (camera.width, camera.height), (0.0, 0.0, 0.0))
    return total / alpha.clamp(min=1e-6), alpha


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, camera: Camera, *tensors: Tensor) -> Tensor:
        context.save_for_backward(*tensors)
        gaussians = Gaussians(*(tensor.detach().contiguous() for tensor in tensors))
        context.projection = Projection(gaussians, camera, Workspace(gaussians.means.device))
        return context.projection.splats.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_splats: Tensor) -> tuple[Tensor | None, ...]:
        gradients = Gaussians(*(tensor.new_zeros(tensor.shape) for tensor in context.saved_tensors))
        seen = context.projection.splats[:, s.REACH_X] > 0
        context.projection.backward(d_splats.contiguous(), seen, gradients)
        return None, *gradients.tensors().values()


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, splats: Tensor, size: Size, background: Color) -> Tensor:
        context.blending = blend(splats.detach(), size, background, Workspace(splats.device))
        return context.blending.image.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_image: Tensor) -> tuple[Tensor | None, ...]:
        d_splats, seen = context.blending.backward(d_image.contiguous())
        d_splats = torch.where(seen[:, None], d_splats, 0)
        d_splats[:, s.ERROR :] = 0
        return d_splats, None, None
