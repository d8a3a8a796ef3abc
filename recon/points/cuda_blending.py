"""Blending on a GPU. recon/cuda/tiles.cu and blend.cu hold the kernels."""

import math

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.constants import constants
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.points import splats as s

TILE_SIDE = constants("kernels/cuda_tiles.h").TILE_SIDE
MOST_SHORT_KEYS = 2**15 - 1  # an image with more tiles sorts them on four bytes


class CudaBlending:
    def __init__(
        self,
        splats: Tensor,
        size: tuple[int, int],
        background: tuple[float, ...],
        workspace: Workspace,
        min_transmittance: float,
        as_gsplat: bool,
    ) -> None:
        splats, (width, height) = cuda.aligned(splats), size
        self._workspace, self._count = workspace, len(splats)
        self._tiles = math.ceil(width / TILE_SIDE), math.ceil(height / TILE_SIDE)
        tile_starts, owners = list_pairs(splats, size, math.prod(self._tiles), workspace)
        self.image = workspace.take("image", len(background), height, width)
        self._family = "blend_as_gsplat" if as_gsplat else "blend"
        self._members = {
            "splats": splats,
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
        cuda.launch("blend", self._kernel(self.image), arguments, self._tiles, cuda.block_size("blend"))

    def _kernel(self, planes: Tensor) -> str:
        return self._family if len(planes) == s.COLOR_PLANES else f"{self._family}_with_geometry"

    def backward(self, d_image: Tensor) -> tuple[Tensor, Tensor]:
        workspace = self._workspace
        d_splats = workspace.take("d_splats", self._count, s.SPLAT_SIZE).zero_()
        seen = workspace.take("seen", self._count, dtype=torch.bool)
        arguments = pack(
            "TileBlendArgs", workspace.device, **self._members, d_image=d_image, d_splats=d_splats, seen=seen
        )
        cuda.launch(
            "blend", f"{self._kernel(d_image)}_backward", arguments, self._tiles, cuda.block_size("blend")
        )
        cuda.launch_threads("blend", "moments_to_gradients", arguments, self._count)
        return d_splats, seen


def list_pairs(
    splats: Tensor, size: tuple[int, int], tiles: int, workspace: Workspace
) -> tuple[Tensor, Tensor]:
    """Where each tile's list starts, and the lists: splats from near to far."""
    take, device, count = workspace.take, workspace.device, len(splats)
    tile_counts, depth_keys = take("splat_keys", 2, count, dtype=torch.int32)
    members = {"splats": splats, "count": count, "width": size[0], "height": size[1]}
    arguments = pack("PairArgs", device, **members, tile_counts=tile_counts, depth_keys=depth_keys)
    cuda.launch_threads("tiles", "count_pairs", arguments, count)
    order = depth_keys.argsort(stable=True)
    ends = tile_counts.index_select(0, order).cumsum(0)
    pairs = int(ends[-1]) if count else 0  # a training step's one wait for the device
    s.check_pair_count(pairs)

    dtype = torch.int16 if tiles <= MOST_SHORT_KEYS else torch.int32
    keys = take("tile_keys", max(pairs, 1) * dtype.itemsize, dtype=torch.uint8)
    owners = take("owners", pairs, dtype=torch.int32)
    lists = {"order": order, "ends": ends, "tile_keys": keys, "owners": owners, "key_bytes": dtype.itemsize}
    cuda.launch_threads("tiles", "list_pairs", pack("PairArgs", device, **members, **lists), count)
    keys, by_tile = keys.view(dtype)[:pairs].sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(tiles + 1, dtype=dtype, device=device), out_int32=True)
    return starts, owners.index_select(0, by_tile)
