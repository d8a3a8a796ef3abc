"""The CUDA back end: kernels that NVRTC compiles on first use, with no toolkit."""

from recon.cuda.devices import available as available
from recon.cuda.devices import launch as launch

__all__: list[str] = []
