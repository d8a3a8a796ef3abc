"""Loads the compiled kernels and calls them."""

import ctypes
import warnings
from functools import cache
from pathlib import Path

import torch

from recon.cpu.build import BuildError, build
from recon.cpu.threads import pool
from recon.kernels.structs import Arguments

SOURCES = Path(__file__).parent


@cache
def library(source: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(build([SOURCES / f"{source}.cpp"])[0]))


def working_threads() -> int:
    """How many threads a kernel really gets."""
    return library("probe").working_threads(ctypes.byref(pool(torch.get_num_threads())))


@cache
def available() -> bool:
    """Whether kernels build and load on this machine. Warns once if they do not."""
    try:
        working_threads()
    except (BuildError, OSError) as error:
        warnings.warn(
            "recon cannot build its CPU kernels and falls back to plain PyTorch, which is far slower. "
            "It needs a C++17 compiler (pip install ziglang, or set CXX) and a writable cache "
            f"(set RECON_CACHE): {error}",
            stacklevel=2,
        )
        return False
    return True


def prepare() -> None:
    """Builds every kernel now, in parallel, so that no later call waits for the compiler."""
    if available():
        build(sorted(SOURCES.glob("*.cpp")))


def run(source: str, kernel: str, arguments: Arguments) -> None:
    """Calls `kernel` of `source`.cpp on as many threads as torch uses."""
    if arguments.device.type != "cpu":
        raise ValueError(f"the cpu back end cannot run on {arguments.device}")
    threads = pool(torch.get_num_threads())
    getattr(library(source), kernel)(ctypes.byref(arguments.struct), ctypes.byref(threads))
    arguments.mark_written()
