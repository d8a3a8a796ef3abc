"""The second stage of rasterizing: splats to an image, and its gradient back."""

import math
from typing import Protocol

import torch
from torch import Tensor

from recon.cpu.library import library
from recon.field.protocol import Color
from recon.kernels.dispatch import backend_for, launch
from recon.kernels.structs import Arguments, pack
from recon.kernels.variables import Varying, current
from recon.kernels.workspace import Workspace
from recon.points import reference
from recon.points import splats as s
from recon.points.cuda_blending import CudaBlending, PairRoom
from recon.points.facets import Facets
from recon.points.features import FeatureGradients, Features

Size = tuple[int, int]  # width, height


class Blending(Protocol):
    image: Tensor  # (planes, H, W): colour, and with geometry or facets their totals

    def blend_features(self, features: Features, image: Tensor) -> None:
        """Fills `image` (H, W, D), with the weights of a blending `as_gsplat`."""

    def backward(self, d_image: Tensor, features: FeatureGradients | None = None) -> tuple[Tensor, Tensor]:
        """The splats' gradients, and a mask of the splats that were seen. Other rows are undefined.

        `d_image` may leave out the geometry's planes, unless there are facets or features.
        """


def blend(
    splats: Tensor,
    size: Size,
    background: Varying[Color],
    workspace: Workspace,
    min_transmittance: Varying[float] = s.MIN_TRANSMITTANCE,
    geometry: bool = False,
    as_gsplat: bool = False,
    room: PairRoom | None = None,
    facets: Facets | None = None,
) -> Blending:
    """kernels/splat.h says what `as_gsplat` changes. The gradients of unseen splats are then zero."""
    planes = s.SURFACE_PLANES if facets else s.GEOMETRY_PLANES if geometry or as_gsplat else s.COLOR_PLANES
    backend = backend_for(splats)
    if backend == "reference":
        return _ReferenceBlending(splats, size, background, planes, min_transmittance, as_gsplat, facets)
    if backend == "cuda":
        return CudaBlending(
            splats, size, background, planes, workspace, min_transmittance, as_gsplat, room, facets
        )
    return _CpuBlending(splats, size, background, planes, workspace, min_transmittance, as_gsplat, facets)


class _ReferenceBlending:
    def __init__(
        self,
        splats: Tensor,
        size: Size,
        background: Varying[Color],
        planes: int,
        min_transmittance: Varying[float],
        as_gsplat: bool,
        facets: Facets | None,
    ) -> None:
        self._as_gsplat, self._facets = as_gsplat, facets
        self._splats = splats.detach() if facets is None else torch.cat([splats.detach(), facets.table], 1)
        self._tiles = list(reference.tiles(splats, *size))
        max_alpha = s.GSPLAT_MAX_ALPHA if as_gsplat else s.MAX_ALPHA
        self._options = splats.new_tensor(current(background)), planes, current(min_transmittance), max_alpha
        self.image = splats.new_empty(planes, size[1], size[0])
        for rows, columns, index in self._tiles:
            self.image[:, rows, columns] = reference.blend_tile(
                self._splats[index], rows, columns, *self._options
            )[0]

    def blend_features(self, features: Features, image: Tensor) -> None:
        for rows, columns, index in self._tiles:
            weights = reference.blend_tile(self._splats[index], rows, columns, *self._options)[2]
            image[rows, columns] = features.blended(weights, index)

    @torch.enable_grad()
    def backward(self, d_image: Tensor, features: FeatureGradients | None = None) -> tuple[Tensor, Tensor]:
        d_splats = torch.zeros_like(self._splats)
        for rows, columns, index in self._tiles:
            splats = self._splats[index].requires_grad_()
            colors, log_alpha, weights = reference.blend_tile(splats, rows, columns, *self._options)
            product = (colors[: len(d_image)] * d_image[:, rows, columns]).sum()
            if features is not None:
                own, d_pixels = features.rows[index], features.d_image[rows, columns]
                product = product + (features.blended(weights, index) * d_pixels).sum()
                features.d_table[own] += torch.einsum("nhw,hwc->nc", weights.detach(), d_pixels)
            gradient, d_log_alpha = torch.autograd.grad(product, [splats, log_alpha])
            if self._as_gsplat:
                slopes = reference.centre_slopes(splats.detach(), rows, columns)
                gradient[:, s.ERROR], gradient[:, s.WEIGHT] = (slopes * d_log_alpha).abs().sum((2, 3))
            else:
                gradient[:, s.ERROR] = d_log_alpha.abs().sum((1, 2))
                gradient[:, s.WEIGHT] = weights.detach().sum((1, 2))
            d_splats[index] += gradient
        if self._facets is not None:
            d_splats, self._facets.gradient = d_splats.split([s.SPLAT_SIZE, s.FACET_SIZE], 1)
        return d_splats, (self._splats[:, s.REACH_X] if self._as_gsplat else d_splats[:, s.WEIGHT]) > 0


class _CpuBlending:
    def __init__(
        self,
        splats: Tensor,
        size: Size,
        background: Varying[Color],
        planes: int,
        workspace: Workspace,
        min_transmittance: Varying[float],
        as_gsplat: bool,
        facets: Facets | None,
    ) -> None:
        self._workspace, self._count, self._facets = workspace, len(splats), facets
        shape = library("tiles")
        tiles = math.ceil(size[0] / shape.tile_width()) * math.ceil(size[1] / shape.tile_height())
        tile_arguments, self._pairs = _list_pairs(splats, size, tiles, workspace)
        self.image = workspace.take("image", planes, size[1], size[0])
        self._members = {
            "tiles": tile_arguments,
            "facets": None if facets is None else facets.table,
            "masks": workspace.take("masks", self._pairs, dtype=torch.int64),
            "tile_ends": workspace.take("tile_ends", tiles, dtype=torch.int32),
            "image": self.image,
            "planes": planes,
            "as_gsplat": as_gsplat,
            "background": background,
            "min_transmittance": min_transmittance,
        }
        launch("blend", "blend", pack("BlendArgs", workspace.device, **self._members))

    def blend_features(self, features: Features, image: Tensor) -> None:
        blending = pack("BlendArgs", self._workspace.device, **self._members)
        _run_features("blend_features", blending, features.arguments(image))

    def backward(self, d_image: Tensor, features: FeatureGradients | None = None) -> tuple[Tensor, Tensor]:
        take = self._workspace.take
        d_splats, seen = (
            take("d_splats", self._count, s.SPLAT_SIZE),
            take("seen", self._count, dtype=torch.bool),
        )
        if self._members["as_gsplat"]:
            d_splats.zero_()
        arguments = pack(
            "BlendArgs",
            self._workspace.device,
            **self._members | {"planes": len(d_image)},
            d_image=d_image,
            moments=take("moments", self._pairs, s.ALL_MOMENTS if self._facets else s.MOMENTS),
            blended=take("blended", self._pairs, dtype=torch.uint8),
            d_splats=d_splats,
            d_facets=None if self._facets is None else self._facets.gradient,
            seen=seen,
        )
        if features is None:
            launch("blend", "blend_backward", arguments)
        else:
            _run_features("blend_features_backward", arguments, features.arguments())
        return d_splats, seen


def _run_features(kernel: str, blending: Arguments, features: Arguments) -> None:
    arguments = pack("FeatureBlendArgs", blending.device, blending=blending, features=features)
    launch("features", kernel, arguments)


def _list_pairs(splats: Tensor, size: Size, tiles: int, workspace: Workspace) -> tuple[Arguments, int]:
    count, run_length, slices, bins = len(splats), 4096, torch.get_num_threads(), max(tiles, 2048)
    run_totals = workspace.take("run_totals", math.ceil(count / run_length) + 1, 2, dtype=torch.int64)
    members = {
        "splats": splats,
        "boxes": workspace.take("boxes", count, 4, dtype=torch.int32),
        "keys": workspace.take("keys", 2, count, dtype=torch.int64),
        "histograms": workspace.take("histograms", slices, bins, dtype=torch.int32),
        "run_totals": run_totals,
        "tile_starts": workspace.take("tile_starts", tiles + 1, dtype=torch.int32),
        "count": count,
        "width": size[0],
        "height": size[1],
        "slices": slices,
        "run_length": run_length,
    }
    launch("tiles", "count_pairs", pack("TileArgs", workspace.device, **members))
    pairs = int(run_totals[-1, 1])
    s.check_pair_count(pairs)
    members["pairs"] = workspace.take("pairs", pairs, 2, dtype=torch.int32)
    arguments = pack("TileArgs", workspace.device, **members)
    launch("tiles", "list_pairs", arguments)
    return arguments, pairs
