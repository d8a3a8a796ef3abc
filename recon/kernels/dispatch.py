"""Runs a kernel whose CPU and CUDA versions take the same arguments."""

from torch import Tensor

from recon import cpu, cuda
from recon.kernels import backend_for
from recon.kernels.structs import Arguments


def dispatch(source: str, kernel: str, arguments: Arguments, data: Tensor, cuda_threads: int) -> None:
    """On the back end of `data`."""
    if backend_for(data) == "cuda":
        cuda.launch_threads(source, kernel, arguments, cuda_threads)
    else:
        cpu.run(source, kernel, arguments)
