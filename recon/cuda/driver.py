"""Loads and launches kernels through the CUDA driver: the only code of ours that talks to a GPU."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from recon.cuda.compiler import cached_image, result_of, target_for
from recon.kernels.structs import Arguments

Size = tuple[int, int, int]


@cache
def _api() -> Any:
    from cuda.bindings import driver

    result_of(driver.cuInit(0))
    return driver


@cache
def _primary_context(index: int) -> Any:
    """The context that torch uses too."""
    return result_of(_api().cuDevicePrimaryCtxRetain(result_of(_api().cuDeviceGet(index))))


@contextmanager
def _on_device(index: int) -> Iterator[None]:
    """A thread may have another GPU's context current, or none yet."""
    result_of(_api().cuCtxPushCurrent(_primary_context(index)))
    try:
        yield
    finally:
        _api().cuCtxPopCurrent()


@cache
def _module(source: Path, index: int) -> Any:
    image = cached_image(source, target_for(torch.cuda.get_device_capability(index)))
    return result_of(_api().cuModuleLoadData(image))


@cache
def _function(source: Path, kernel: str, index: int) -> Any:
    return result_of(_api().cuModuleGetFunction(_module(source, index), kernel.encode()))


def enqueue(source: Path, kernel: str, arguments: Arguments, blocks: Size, threads: Size) -> None:
    """Queues the kernel on torch's current stream for the arguments' device. The driver copies the struct."""
    if arguments.device.type != "cuda":
        raise ValueError(f"the cuda back end cannot run on {arguments.device}")
    api, index = _api(), arguments.device.index
    index = torch.cuda.current_device() if index is None else index
    stream = api.CUstream(torch.cuda.current_stream(index).cuda_stream)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(arguments.struct))
    with _on_device(index):
        function = _function(source, kernel, index)
        result_of(api.cuLaunchKernel(function, *blocks, *threads, 0, stream, ctypes.addressof(parameters), 0))
