"""The last stage: footprints with any number of channels, blended as gsplat blends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.blending import Size, blend
from recon.points.staged import stages


class Layer(NamedTuple):
    """What one camera sees, a row a Gaussian."""

    centres: Tensor
    depths: Tensor
    conics: Tensor
    opacities: Tensor
    colors: Tensor  # (N, D)
    radii: Tensor


def paint(
    layer: Layer, size: Size, background: Tensor | None, add_absolute: Callable[[Tensor], None] | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Colour (H, W, D), alpha (H, W, 1) and the weighted sum of depths (H, W, 1), three channels a pass.

    In the backward pass, `add_absolute` is given each pass's absolute gradients of the centres.
    """
    channels = layer.colors.shape[1]
    colors = _filled(layer.colors, max(3, channels + -channels % 3))
    behind = colors.new_zeros(colors.shape[1]) if background is None else _filled(background, colors.shape[1])
    passes = [
        _Blend.apply(stages.splats(*layer._replace(colors=three)), three_behind, size, add_absolute)
        for three, three_behind in zip(colors.split(3, 1), behind.split(3), strict=True)
    ]
    image, alpha, depth = passes[0]
    if channels != 3:
        image = torch.cat([one[0] for one in passes], 2)[..., :channels].contiguous()
    return image, alpha, depth


def _filled(values: Tensor, width: int) -> Tensor:
    return (
        values
        if values.shape[-1] == width
        else torch.nn.functional.pad(values, (0, width - values.shape[-1]))
    )


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        splats: Tensor,
        background: Tensor,
        size: Size,
        add_absolute: Callable[[Tensor], None] | None,
    ) -> tuple[Tensor, ...]:
        workspace = Workspace(splats.device)
        context.blending = blend(splats.detach(), size, tuple(background.tolist()), workspace, as_gsplat=True)
        context.add_absolute = add_absolute
        context.set_materialize_grads(False)
        *colors, alpha, depth = context.blending.image
        return torch.stack(colors, 2), alpha[..., None].clone(), depth[..., None].clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, *d_parts: Tensor | None) -> tuple[Tensor | None, ...]:
        image = context.blending.image
        sizes = [s.COLOR_PLANES] if all(d is None for d in d_parts[1:]) else [s.COLOR_PLANES, 1, 1]
        d_image = torch.empty_like(image[: sum(sizes)])
        for planes, d_part in zip(d_image.split(sizes), d_parts, strict=False):
            if d_part is None:
                planes.zero_()
            else:
                planes.copy_(d_part.permute(2, 0, 1))
        d_splats, _ = context.blending.backward(d_image)
        if context.add_absolute is not None:
            context.add_absolute(d_splats[:, s.ERROR : s.WEIGHT + 1])
        d_background = None
        if context.needs_input_grad[1]:
            d_background = (d_image[: s.COLOR_PLANES] * (1 - image[s.ALPHA_PLANE])).sum((1, 2))
        return d_splats, d_background, None, None
