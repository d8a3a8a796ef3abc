"""The last stage: footprints with any number of channels, blended as gsplat blends."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from recon.cpu.memory import on_huge_pages, zeros_like
from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.blending import Size, blend
from recon.points.features import FeatureGradients, Features
from recon.points.staged import stages

Adder = Callable[[Tensor], Any]


class Layer(NamedTuple):
    """What one camera sees, a row a Gaussian."""

    centres: Tensor
    depths: Tensor
    conics: Tensor
    opacities: Tensor
    radii: Tensor
    rows: Tensor  # each one's row of the colours, which may be too wide to copy


def paint(
    layer: Layer, colors: Tensor, size: Size, background: Tensor | None, add_absolute: Adder | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Colour (H, W, D), alpha (H, W, 1) and the weighted sum of depths (H, W, 1).

    Up to three channels fit in the splats themselves, and more are blended as features. In the backward
    pass, `add_absolute` is given the absolute gradients of the centres.
    """
    count, channels = len(layer.rows), colors.shape[1]
    background = colors.new_zeros(channels) if background is None else background
    spare = s.COLOR_PLANES - channels
    if spare < 0:
        splats = stages.splats(*layer[:4], colors.new_zeros(count, s.COLOR_PLANES), layer.radii)
        return _Blend.apply(splats, background, colors.contiguous(), layer.rows, size, add_absolute)
    if count < len(colors):
        colors = colors.index_select(0, layer.rows)
    if spare:
        colors, background = pad(colors, (0, spare)), pad(background, (0, spare))
    splats = stages.splats(*layer[:4], colors, layer.radii)
    image, alpha, depth = _Blend.apply(splats, background, None, None, size, add_absolute)
    return image[..., :channels].contiguous() if spare else image, alpha, depth


class _Blend(torch.autograd.Function):
    """The image is that of the features in `table`, or without one that of the splats' colours."""

    @staticmethod
    def forward(
        context: Any,
        splats: Tensor,
        background: Tensor,
        table: Tensor | None,
        rows: Tensor,
        size: Size,
        add_absolute: Adder | None,
    ) -> tuple[Tensor, ...]:
        behind = tuple(background.tolist()) if table is None else (0, 0, 0)
        context.blending = blend(splats.detach(), size, behind, Workspace(splats.device), as_gsplat=True)
        context.add_absolute = add_absolute
        context.set_materialize_grads(False)
        *colors, alpha, depth = context.blending.image
        if table is None:
            image = torch.stack(colors, 2)
        else:
            inputs = table, rows, background.contiguous()
            context.save_for_backward(*inputs)
            image = on_huge_pages(table.new_empty(*alpha.shape, table.shape[1]))
            context.blending.blend_features(Features(*inputs), image)
        return image, alpha[..., None].clone(), depth[..., None].clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_colors: Tensor | None, *d_geometry: Tensor | None) -> tuple[Any, ...]:
        image, features, d_parts = context.blending.image, None, [d_colors, *d_geometry]
        if d_colors is not None and (inputs := context.saved_tensors):
            if not d_colors.is_contiguous():
                d_colors = on_huge_pages(d_colors.new_empty(d_colors.shape)).copy_(d_colors)
            table, rows, background = inputs
            features = FeatureGradients(table, rows, background, d_colors, zeros_like(table))
            d_parts[0] = None
        is_colour_alone = features is None and all(d is None for d in d_geometry)
        sizes = [s.COLOR_PLANES] if is_colour_alone else [s.COLOR_PLANES, 1, 1]
        d_image = torch.empty_like(image[: sum(sizes)])
        for planes, d_part in zip(d_image.split(sizes), d_parts, strict=False):
            if d_part is None:
                planes.zero_()
            else:
                planes.copy_(d_part.permute(2, 0, 1))
        d_splats, _ = context.blending.backward(d_image, features)
        if context.add_absolute is not None:
            context.add_absolute(d_splats[:, s.ERROR : s.WEIGHT + 1])
        d_background = None
        if context.needs_input_grad[1] and d_colors is not None:
            d_background = (1 - image[s.ALPHA_PLANE]).flatten() @ d_colors.flatten(0, 1)
        return d_splats, d_background, None if features is None else features.d_table, None, None, None


def joined(parts: Sequence[Tensor], dim: int) -> Tensor:
    """`torch.cat` onto huge pages. For a wide image, faulting in small ones costs more than blending it."""
    return _Join.apply(dim, *parts)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dim: int, *parts: Tensor) -> Tensor:
        context.dim, context.sizes, shape = dim, [part.shape[dim] for part in parts], list(parts[0].shape)
        shape[dim] = sum(context.sizes)
        return torch.cat(parts, dim, out=on_huge_pages(parts[0].new_empty(shape)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradient.split(context.sizes, context.dim)
