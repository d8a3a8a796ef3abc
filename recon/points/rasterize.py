"""The differentiable rasterizer."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recon.data.camera import Camera
from recon.field.protocol import Color, Rendering
from recon.field.render import mean_depth
from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.blending import blend
from recon.points.gaussians import Gaussians
from recon.points.lens import camera_values
from recon.points.projector import Projection


def rasterize(
    gaussians: Gaussians,
    camera: Camera,
    background: Color = (0.0, 0.0, 0.0),
    *,
    world_from_camera: Tensor | None = None,
    intrinsics: Tensor | None = None,
    distortion: Tensor | None = None,
    antialiased: bool | None = None,
) -> Rendering:
    """Renders Gaussians. Colour, depth and alpha are differentiable by every tensor; colour is not clamped.

    Three keywords stand in for parts of the camera: its pose as (4, 4) or (3, 4), its (fx, fy, cx, cy), and
    its lens's coefficients. A pinhole takes the eight of an `opencv` lens. If `antialiased`, a splat keeps
    its total opacity as the screen's blur widens it. By default the Gaussians say whether they are.
    """
    antialiased = gaussians.antialiased if antialiased is None else antialiased
    values = camera_values(camera, world_from_camera, intrinsics, distortion)
    planes = _Rasterize.apply(camera, tuple(background), antialiased, values, *gaussians.tensors().values())
    color, totals = split_planes(planes)
    return Rendering(color, mean_depth(totals), totals[..., s.ALPHA])


def split_planes(planes: Tensor) -> tuple[Tensor, Tensor]:
    """A blended image as colour (H, W, 3) and totals (H, W, planes - 3)."""
    pixels = planes.permute(1, 2, 0)
    return pixels[..., : s.COLOR_PLANES], pixels[..., s.COLOR_PLANES :]


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, camera: Camera, background: Color, antialiased: bool, values: Tensor, *tensors: Tensor
    ) -> Tensor:
        context.save_for_backward(*tensors)
        gaussians = Gaussians(*(tensor.detach().contiguous() for tensor in tensors))
        workspace, size = Workspace(gaussians.means.device), (camera.width, camera.height)
        context.projection = Projection(gaussians, camera, workspace, values=values, antialiased=antialiased)
        context.blending = blend(context.projection.splats, size, background, workspace, geometry=True)
        return context.blending.image.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_planes: Tensor) -> tuple[Tensor | None, ...]:
        gradients = Gaussians(*(tensor.new_zeros(tensor.shape) for tensor in context.saved_tensors))
        d_values = context.projection.backward(*context.blending.backward(d_planes.contiguous()), gradients)
        return None, None, None, d_values, *gradients.tensors().values()
