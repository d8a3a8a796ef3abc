"""How the kernels reach torch's pool of threads."""

import ctypes
import sys
from functools import cache

import torch


class Pool(ctypes.Structure):
    """The twin of the struct in parallel.h."""

    _fields_ = (
        ("torch_parallel_for", ctypes.c_void_p),
        ("gomp_parallel", ctypes.c_void_p),
        ("threads", ctypes.c_int),
    )


@cache
def pool(threads: int) -> Pool:
    """Through torch's own C function, or before torch 2.10 through the OpenMP library that it links."""
    # Except on Windows, a look-up also searches all that a library links, and so finds no other OpenMP.
    library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
    for name in ("torch_parallel_for", "GOMP_parallel"):
        if hasattr(library, name):
            return Pool(threads=threads, **{name.lower(): ctypes.cast(library[name], ctypes.c_void_p)})
    raise OSError(f"torch {torch.__version__} does not lend its threads here; install 2.10 or newer")
