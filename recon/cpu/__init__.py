"""The C++ back end: vectorised, threaded kernels that are built on first use."""

from recon.cpu.library import available as available
from recon.cpu.library import prepare as prepare
from recon.cpu.library import run as run

__all__: list[str] = []
