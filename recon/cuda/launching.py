"""What the callers of the field kernels share."""

from torch import Tensor

from recon.cuda.devices import launch
from recon.kernels.constants import constants
from recon.kernels.structs import Arguments

WARP: int = constants("cuda/warp.cuh").WARP


def block_size(source: str) -> int:
    return constants(f"cuda/{source}.cu").THREADS


def launch_threads(source: str, kernel: str, arguments: Arguments, threads: int) -> None:
    """Queues enough blocks for this many threads."""
    size = block_size(source)
    launch(source, kernel, arguments, -(-threads // size), size)


def aligned(tensor: Tensor) -> Tensor:
    """An input that kernels may read 16 bytes at a time. A contiguous view can start anywhere."""
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
