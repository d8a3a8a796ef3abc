"""What the callers of the field kernels share."""

from torch import Tensor

from recon.cuda.devices import launch
from recon.kernels.structs import Arguments

# The THREADS of each source.
BLOCK_SIZES = {
    "project": 128,
    "tiles": 256,
    "blend": 128,
    "photo_loss": 256,
    "rays": 128,
    "march": 128,
    "composite": 256,
    "scatter": 256,
}
WARP = 32


def launch_threads(source: str, kernel: str, arguments: Arguments, threads: int) -> None:
    """Queues enough blocks for this many threads."""
    size = BLOCK_SIZES[source]
    launch(source, kernel, arguments, -(-threads // size), size)


def aligned(tensor: Tensor) -> Tensor:
    """An input that kernels may read 16 bytes at a time. A contiguous view can start anywhere."""
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
