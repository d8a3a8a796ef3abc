"""Maths shared by the C++ and CUDA kernels, their argument structs, and the choice of back end."""

from recon.kernels.backends import Backend, use_backend
from recon.kernels.dispatch import backend_for

__all__ = ["Backend", "backend_for", "use_backend"]
