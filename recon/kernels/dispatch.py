"""Picks the back end of an operation, and launches its kernels there."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from recon import cpu, cuda
from recon.kernels.backends import Backend, forced_backend
from recon.kernels.structs import Arguments

P = ParamSpec("P")
R = TypeVar("R")


def backend_for(tensor: Tensor) -> Backend:
    """The fastest working back end for this tensor's device and dtype."""
    if tensor.dtype != torch.float32:
        return "reference"
    if forced := forced_backend():
        return forced
    if tensor.is_cpu and cpu.available():
        return "cpu"
    if tensor.is_cuda and cuda.available(tensor.device):
        return "cuda"
    return "reference"


def _first_floats(*arguments: Any, **named: Any) -> Tensor:
    for each in (*arguments, *named.values()):
        if isinstance(each, Tensor) and each.is_floating_point():
            return each
    raise TypeError("the operation needs a floating-point tensor")


def with_twin(
    twin: Callable[..., R], like: Callable[..., Tensor] = _first_floats
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Marks an operation that launches kernels. Where there are none, its plain PyTorch `twin` is called.

    The first floating-point tensor among the arguments decides, or the one that `like` finds from them.
    """

    def decorate(operation: Callable[P, R]) -> Callable[P, R]:
        @wraps(operation)
        def either(*arguments: P.args, **named: P.kwargs) -> R:
            has_kernels = backend_for(like(*arguments, **named)) != "reference"
            return (operation if has_kernels else twin)(*arguments, **named)

        return either

    return decorate


def launch(
    source: str,
    kernel: str,
    arguments: Arguments,
    *,
    threads: int | None = None,
    blocks: int | tuple[int, ...] | None = None,
    block_size: int | None = None,
) -> None:
    """Runs `kernel` of cpu/`source`.cpp, or queues that of cuda/`source`.cu.

    A GPU needs the number of `threads` in all, or else of `blocks`. A block has the source's `THREADS`,
    unless `block_size` is given. The CPU's kernels divide their work themselves.
    """
    if (forced_backend() or arguments.device.type) != "cuda":
        cpu.run(source, kernel, arguments)
        return
    block_size = block_size or cuda.block_size(source)
    if blocks is None:
        if threads is None:
            raise TypeError(f"on a GPU, {kernel} needs a number of threads or of blocks")
        blocks = -(-threads // block_size)
    cuda.launch(source, kernel, arguments, blocks, block_size)
