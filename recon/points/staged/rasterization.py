"""`rasterization()`, with the arguments and results of gsplat's."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from recon.points.staged import self_check as self_check
from recon.points.staged import stages
from recon.points.staged.arguments import check_channels, check_choice, check_shape, check_tensors, refuse
from recon.points.staged.painting import Adder, Layer, joined, paint
from recon.points.staged.view import Options, StagedCamera, views_of

_BY_HIT_DISTANCE = ("d", "Ed", "RGB-d", "RGB-Ed")


def rasterization(
    means: Tensor,  # [..., N, 3]
    quats: Tensor,  # [..., N, 4]: wxyz, of any norm
    scales: Tensor,  # [..., N, 3]
    opacities: Tensor,  # [..., N]
    colors: Tensor | None,  # [..., (C,) N, D], or with `sh_degree` [..., (C,) N, K, D]; None for depth
    viewmats: Tensor,  # [..., C, 4, 4]: camera from world
    Ks: Tensor,  # [..., C, 3, 3]
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int | None = None,
    backgrounds: Tensor | None = None,  # [..., C, D], or [D] for all cameras
    render_mode: Literal["RGB", "D", "ED", "RGB+D", "RGB+ED"] = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: Literal["classic", "antialiased"] = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: Literal["pinhole", "fisheye"] = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,
    with_ut: bool = False,
    with_eval3d: bool = False,
    return_normals: bool = False,
    global_z_order: bool = True,
    rays: Tensor | None = None,
    radial_coeffs: Tensor | None = None,
    tangential_coeffs: Tensor | None = None,
    thin_prism_coeffs: Tensor | None = None,
    ftheta_coeffs: Any = None,
    lidar_coeffs: Any = None,
    external_distortion_coeffs: Any = None,
    rolling_shutter: Any = None,
    viewmats_rs: Tensor | None = None,
    ut_params: Any = None,
    extra_signals: Tensor | None = None,  # [..., (C,) N, E]
    extra_signals_sh_degree: int | None = None,
    renderer_config: Any = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Renders N Gaussians into C cameras: colours [..., C, H, W, X], alphas [..., C, H, W, 1] and `meta`.

    `tile_size`, `channel_chunk` and `segmented` tune gsplat's kernels, and change no picture. An argument
    that is not supported raises `NotImplementedError`. docs/gsplat.md has the list, and all that `meta`
    holds.
    """
    refuse(
        sparse_grad=sparse_grad,
        distributed=distributed,
        covars=covars is not None,
        with_ut=with_ut,
        with_eval3d=with_eval3d,
        return_normals=return_normals,
        rays=rays is not None,
        radial_coeffs=radial_coeffs is not None,
        tangential_coeffs=tangential_coeffs is not None,
        thin_prism_coeffs=thin_prism_coeffs is not None,
        ftheta_coeffs=ftheta_coeffs is not None,
        lidar_coeffs=lidar_coeffs is not None,
        external_distortion_coeffs=external_distortion_coeffs is not None,
        rolling_shutter=rolling_shutter is not None and getattr(rolling_shutter, "name", None) != "GLOBAL",
        viewmats_rs=viewmats_rs is not None,
        ut_params=ut_params is not None,
        extra_signals_sh_degree=extra_signals_sh_degree is not None,
        renderer_config=type(renderer_config).__name__ not in ("NoneType", "RendererConfig_MixedBatch"),
    )
    check_choice("camera_model", camera_model, ("pinhole", "fisheye"), ("ortho", "ftheta", "lidar"))
    check_choice("global_z_order", global_z_order, (True,), (False,))
    check_choice("sh_degree", sh_degree, (None, 0, 1, 2, 3), (4,))
    check_choice("render_mode", render_mode, ("RGB", "D", "ED", "RGB+D", "RGB+ED"), _BY_HIT_DISTANCE)
    check_choice("rasterize_mode", rasterize_mode, ("classic", "antialiased"))
    check_tensors(means, quats, scales, opacities, viewmats, Ks)
    if not render_mode.startswith("RGB"):
        colors, sh_degree = means.new_zeros(*means.shape[:-1], 0), None
        backgrounds = None if extra_signals is None else backgrounds
    elif colors is None:
        raise ValueError(f"render_mode={render_mode!r} needs colors; only 'D' and 'ED' do without")
    images, cameras = viewmats.shape[:-2], viewmats.shape[-3]
    check_channels("colors", colors, means, cameras, sh_degree)
    if extra_signals is not None:
        check_channels("extra_signals", extra_signals, means, cameras)
    width, height, tile_size = int(width), int(height), 16 if tile_size is None else tile_size
    least = {"width": (width, 1), "height": (height, 1), "tile_size": (tile_size, 1)}
    for name, (value, limit) in (least | {"near_plane": (near_plane, 0), "eps2d": (eps2d, 0)}).items():
        if not value >= limit:
            raise ValueError(f"{name} must be at least {limit}; got {value}")

    dtype = torch.promote_types(means.dtype, torch.float32)
    channels = [colors.shape[-1], 0 if extra_signals is None else extra_signals.shape[-1]]
    behind: Sequence[Tensor | None] = [None] * images.numel()
    if backgrounds is not None:
        widths = dict.fromkeys((channels[0], sum(channels)))
        check_shape("backgrounds", backgrounds, *((*dims, size) for size in widths for dims in (images, ())))
        backgrounds = pad(backgrounds.to(means.device, dtype), (0, sum(channels) - backgrounds.shape[-1]))
        behind = _unstacked(backgrounds.expand(*images, -1), len(images))

    def for_each_image(tensor: Tensor, row_dims: int) -> list[Tensor]:
        parts = _unstacked(tensor.to(dtype), tensor.ndim - row_dims - 1)
        return [part for part in parts for _ in range(images.numel() // len(parts))]

    fisheye, antialiased = camera_model == "fisheye", rasterize_mode == "antialiased"
    options = Options(width, height, fisheye, antialiased, eps2d, near_plane, far_plane, max(radius_clip, 0))
    inputs = zip(
        views_of(viewmats, Ks, options, means.device),
        *(for_each_image(tensor, 1) for tensor in (means, quats, scales)),
        for_each_image(opacities, 0),
        for_each_image(colors, 1 if sh_degree is None else 2),
        strict=True,
    )
    with torch.autocast(means.device.type, enabled=False):
        layers, tables = zip(*(_layer(sh_degree, *one) for one in inputs), strict=True)
        if extra_signals is not None:
            tables = tuple(
                joined(two, 1) for two in zip(tables, for_each_image(extra_signals, 1), strict=True)
            )
        meta, shown = _packed(layers, cameras) if packed else _whole(layers, images)
        adders = _absolute_gradient_adders(meta["means2d"], shown) if absgrad else [None] * len(shown)
        painted = [
            paint(layer, table, (width, height), background, adder)
            for layer, table, background, adder in zip(shown, tables, behind, adders, strict=True)
        ]
    image, alpha, depth = (_stacked(parts, images) for parts in zip(*painted, strict=True))
    if extra_signals is not None:
        image, meta["render_extra_signals"] = (part.clone() for part in image.split(channels, -1))
    if render_mode != "RGB":
        image = joined([image, depth / alpha.clamp(min=1e-10) if "ED" in render_mode else depth], -1)
    meta |= {"width": width, "height": height, "n_batches": images[:-1].numel(), "n_cameras": cameras}
    meta |= {"tile_width": math.ceil(width / tile_size), "tile_height": math.ceil(height / tile_size)}
    return image, alpha, meta | {"tile_size": tile_size}


def _layer(
    degree: int | None,
    view: StagedCamera,
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
) -> tuple[Layer, Tensor]:
    radii, centres, depths, conics, compensations = stages.footprints(view, means, quats, scales, opacities)
    if view.options.antialiased:
        opacities = opacities * compensations
    if degree is not None:
        colors = stages.colors(view, degree, means, colors, radii)
    rows = torch.arange(len(means), device=means.device)
    return Layer(centres, depths, conics, opacities, radii, rows), colors


def _whole(layers: Sequence[Layer], images: torch.Size) -> tuple[dict[str, Any], list[Layer]]:
    ids = dict.fromkeys(("batch_ids", "camera_ids", "gaussian_ids"))
    meta, layers = _through_meta(
        layers, partial(_stacked, shape=images), partial(_unstacked, dims=len(images))
    )
    return ids | meta, layers


def _packed(layers: Sequence[Layer], cameras: int) -> tuple[dict[str, Any], list[Layer]]:
    rows = [layer.radii[:, 0].nonzero()[:, 0] for layer in layers]
    layers = [
        Layer._make([*(tensor.index_select(0, kept) for tensor in layer[:-1]), kept])
        for layer, kept in zip(layers, rows, strict=True)
    ]
    image_ids = torch.cat([torch.full_like(kept, image) for image, kept in enumerate(rows)])
    ids = {
        "batch_ids": image_ids // cameras,
        "camera_ids": image_ids % cameras,
        "gaussian_ids": torch.cat(rows),
    }
    meta, layers = _through_meta(layers, torch.cat, lambda whole: whole.split(list(map(len, rows))))
    return ids | meta, layers


def _through_meta(
    layers: Sequence[Layer],
    join: Callable[[list[Tensor]], Tensor],
    part: Callable[[Tensor], Sequence[Tensor]],
) -> tuple[dict[str, Any], list[Layer]]:
    """Joins the layers' tensors and takes them apart again, so that gradients pass through `meta`."""
    meta = {"radii": join([layer.radii for layer in layers]).int()}
    for key, name in {
        "means2d": "centres",
        "depths": "depths",
        "conics": "conics",
        "opacities": "opacities",
    }.items():
        meta[key] = join([getattr(layer, name) for layer in layers])
        layers = [layer._replace(**{name: own}) for layer, own in zip(layers, part(meta[key]), strict=True)]
    return meta, list(layers)


def _absolute_gradient_adders(means2d: Any, layers: list[Layer]) -> list[Adder | None]:
    means2d.absgrad = means2d.new_zeros(means2d.shape)
    return [part.add_ for part in means2d.absgrad.view(-1, 2).split([len(layer.radii) for layer in layers])]


# A lone image, which is the usual case, is neither copied here nor in the backward pass.
def _stacked(parts: Sequence[Tensor], shape: torch.Size) -> Tensor:
    return (parts[0] if len(parts) == 1 else joined(parts, 0)).view(shape + parts[0].shape)


def _unstacked(tensor: Tensor, dims: int) -> Sequence[Tensor]:
    if tensor.shape[:dims].numel() == 1:
        return [tensor.reshape(tensor.shape[dims:])]
    return tensor.flatten(0, dims - 1).unbind()
