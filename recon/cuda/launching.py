"""What the callers of the field kernels share."""

from functools import cache

from torch import Tensor

from recon.kernels.constants import constants

WARP: int = constants("cuda/warp.cuh").WARP


@cache
def block_size(source: str) -> int:
    return constants(f"cuda/{source}.cu").THREADS


def aligned(tensor: Tensor) -> Tensor:
    """An input that kernels may read 16 bytes at a time. A contiguous view can start anywhere."""
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
