"""Which GPUs our kernels may run on, and the call that runs one."""

import threading
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import torch

from recon.cuda import driver
from recon.cuda.compiler import SOURCES
from recon.kernels.checks import CHECKS, run_check
from recon.kernels.structs import Arguments

listener: ContextVar[Callable[[driver.Launch], None] | None] = ContextVar("listener", default=None)
_lock = threading.Lock()
_passed: dict[torch.device, int] = {}  # how many of CHECKS
_failed: set[torch.device] = set()


def available(device: torch.device) -> bool:
    """Whether our kernels agree with the reference on this GPU. Warns once if they do not.

    Each self-check runs once a device, at the first call after its module was imported.
    """
    if torch.version.hip:  # AMD's GPUs also go by the name cuda
        return False
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if _passed.get(device) != len(CHECKS) and device not in _failed:
        with _lock:
            _run_new_checks(device)
    return device not in _failed


def _run_new_checks(device: torch.device) -> None:
    for done in range(_passed.get(device, 0), len(CHECKS)):
        if device in _failed:
            return
        if problem := run_check(CHECKS[done], "cuda", device).problem:
            _failed.add(device)
            warnings.warn(
                f"recon's CUDA kernels failed their self-check on {device}. Any work there is left to plain "
                f"PyTorch, which is far slower. Run `recon doctor` for more. {CHECKS[done].name}: {problem}",
                stacklevel=3,
            )
        _passed[device] = done + 1


def launch(
    source: str,
    kernel: str,
    arguments: Arguments,
    blocks: int | tuple[int, ...],
    threads: int | tuple[int, ...],
) -> None:
    """Queues `extern "C" __global__ void kernel(...Args)` of `source`.cu, unless there are no blocks."""
    grid = _in_three_dimensions(blocks)
    if 0 not in grid:
        described = driver.Launch(
            _path_of(SOURCES, source), kernel, arguments, grid, _in_three_dimensions(threads)
        )
        driver.enqueue(*described)
        if note := listener.get():
            note(described)
        arguments.mark_written()


@cache
def _path_of(folder: Path, source: str) -> Path:
    return folder / f"{source}.cu"


def _in_three_dimensions(size: int | tuple[int, ...]) -> driver.Size:
    x, y, z, *_ = (size, 1, 1) if isinstance(size, int) else (*size, 1, 1)
    return x, y, z
