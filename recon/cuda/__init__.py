"""The CUDA back end: kernels that NVRTC compiles on first use, with no toolkit."""

from recon.cuda.devices import available as available
from recon.cuda.devices import launch as launch
from recon.cuda.launching import WARP as WARP
from recon.cuda.launching import aligned as aligned
from recon.cuda.launching import block_size as block_size
from recon.cuda.reductions import scan_arguments as scan_arguments
from recon.cuda.reductions import sum_arguments as sum_arguments

__all__: list[str] = []
