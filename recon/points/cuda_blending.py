"""Blending on a GPU. recon/cuda/tiles.cu, blend.cu and features.cu hold the kernels."""

import math
from typing import Any

import torch
from torch import Tensor

from recon import cuda
from recon.field.protocol import Color
from recon.kernels.constants import constants
from recon.kernels.dispatch import launch
from recon.kernels.structs import pack
from recon.kernels.variables import Varying
from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.facets import Facets
from recon.points.features import FeatureGradients, Features

TILE_SIDE = constants("kernels/cuda_tiles.h").TILE_SIDE
_CHUNK = constants("cuda/features.cu").CHUNK
_MOST_PAIRS = 2**31 - 1
_KERNEL_ENDINGS = {s.COLOR_PLANES: "", s.GEOMETRY_PLANES: "_with_geometry", s.SURFACE_PLANES: "_with_facets"}


class PairRoom:
    """Space for the pairs of a splat and a tile that is set aside ahead, so that the host need not wait for
    their count. A view that does not fit comes out empty, and teaches nothing."""

    def __init__(self, device: torch.device) -> None:
        self.size = 0
        self.is_measured = False  # if not, the next view waits for its count
        self.most_pairs = torch.zeros(1, dtype=torch.int64, device=device)  # of any view so far

    def grow(self) -> bool:
        """Waits for the device. Returns whether the room had to grow, as it does before it is quite full."""
        pairs = int(self.most_pairs)
        s.check_pair_count(pairs)
        self.is_measured, before = True, self.size
        if 1.5 * pairs >= self.size:
            self.size = min(2 * pairs + 1, _MOST_PAIRS)
        return self.size > before


class CudaBlending:
    def __init__(
        self,
        splats: Tensor,
        size: tuple[int, int],
        background: Varying[Color],
        planes: int,
        workspace: Workspace,
        min_transmittance: Varying[float],
        as_gsplat: bool,
        room: PairRoom | None,
        facets: Facets | None,
    ) -> None:
        splats, (width, height) = cuda.aligned(splats), size
        self._workspace, self._count, self._facets = workspace, len(splats), facets
        self._tiles = math.ceil(width / TILE_SIDE), math.ceil(height / TILE_SIDE)
        tile_starts, owners = list_pairs(splats, size, math.prod(self._tiles), workspace, room)
        self.image = workspace.take("image", planes, height, width)
        self._family = "blend_as_gsplat" if as_gsplat else "blend"
        self._members = {
            "splats": splats,
            "facets": None if facets is None else facets.table,
            "tile_starts": tile_starts,
            "owners": owners,
            "image": self.image,
            "count": len(splats),
            "width": width,
            "height": height,
            "as_gsplat": as_gsplat,
            "background": background,
            "min_transmittance": min_transmittance,
        }
        arguments = pack("TileBlendArgs", workspace.device, **self._members)
        launch("blend", self._kernel(self.image), arguments, blocks=self._tiles)

    def _kernel(self, planes: Tensor) -> str:
        return self._family + _KERNEL_ENDINGS[len(planes)]

    def blend_features(self, features: Features, image: Tensor) -> None:
        blending = pack("TileBlendArgs", self._workspace.device, **self._members)
        members = {"blending": blending, "features": features.arguments(image)}
        self._launch_features("blend_features", members, image.shape[2])

    def _launch_features(self, kernel: str, members: dict[str, Any], channels: int = 1) -> None:
        """A block for each tile and each chunk of so many channels."""
        arguments = pack("TileFeatureArgs", self._workspace.device, **members)
        blocks = *self._tiles, math.ceil(channels / _CHUNK)
        launch("features", kernel, arguments, blocks=blocks)

    def backward(self, d_image: Tensor, features: FeatureGradients | None = None) -> tuple[Tensor, Tensor]:
        workspace = self._workspace
        d_splats = workspace.take("d_splats", self._count, s.SPLAT_SIZE)
        sums = {"d_splats": d_splats} | ({} if self._facets is None else {"d_facets": self._facets.gradient})
        for table in sums.values():
            quads = table.numel() // 4
            launch(
                "rows", "clear", pack("ClearArgs", workspace.device, values=table, quads=quads), threads=quads
            )
        seen = workspace.take("seen", self._count, dtype=torch.bool)
        arguments = pack(
            "TileBlendArgs", workspace.device, **self._members, **sums, d_image=d_image, seen=seen
        )
        if features is None:
            kernel = f"{self._kernel(d_image)}_backward"
            launch("blend", kernel, arguments, blocks=self._tiles)
        else:
            behind = torch.zeros_like(d_image[0])
            members = {"blending": arguments, "features": features.arguments(), "behind": behind}
            self._launch_features("backward_to_features", members, features.table.shape[1])
            self._launch_features("backward_to_splats", members)
        launch("blend", "moments_to_gradients", arguments, threads=self._count)
        return d_splats, seen


def list_pairs(
    splats: Tensor, size: tuple[int, int], tiles: int, workspace: Workspace, room: PairRoom | None = None
) -> tuple[Tensor, Tensor]:
    """Where each tile's list starts, and the lists: splats from near to far."""
    device, room, threads = workspace.device, room or PairRoom(workspace.device), max(len(splats), 1)
    starts = workspace.take("tile_starts", tiles + 1, dtype=torch.int32)
    members: dict[str, Any] = {
        "splats": splats,
        "tile_counts": workspace.counters("tile_counts", tiles),
        "tile_starts": starts,
        "most_pairs": room.most_pairs,
        "ticket": workspace.counters("ticket", 1),
        "count": len(splats),
        "width": size[0],
        "height": size[1],
        "tiles": tiles,
        "room": room.size if room.is_measured else _MOST_PAIRS,
    }
    launch("tiles", "find_pairs", pack("PairArgs", device, **members), threads=threads)
    if not room.is_measured:
        room.grow()
    keys = workspace.take("tile_keys", room.size, dtype=torch.int64)
    owners = workspace.take("owners", room.size, dtype=torch.int32)
    arguments = pack("PairArgs", device, **members, keys=keys, owners=owners)
    launch("tiles", "find_pairs", arguments, threads=threads)
    launch("tiles", "sort_tiles", arguments, blocks=tiles)
    return starts, owners
