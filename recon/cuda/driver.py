"""Loads and launches kernels through the CUDA driver: the only code of ours that talks to a GPU."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from recon.cuda.compiler import cached_image, target_for
from recon.cuda.errors import CudaError
from recon.kernels.structs import Arguments

Size = tuple[int, int, int]


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        _library().cuGetErrorName(status, byref(text := c_char_p()))
        raise CudaError(text.value.decode() if text.value else f"CUDA error {status}")


def first_card() -> tuple[str, tuple[int, int]]:
    """Its name, and the newest CUDA that the driver runs. Raises OSError where there is no driver."""
    _call("cuInit", 0)
    _call("cuDriverGetVersion", byref(version := c_int()))
    _call("cuDeviceGet", byref(device := c_int()), 0)
    _call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)
    return name.value.decode(), (version.value // 1000, version.value % 1000 // 10)


@cache
def _primary_context(index: int) -> c_void_p:
    """The context that torch uses too."""
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device := c_int()), index)
    _call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
    return context


@contextmanager
def _on_device(index: int) -> Iterator[None]:
    """A thread may have another GPU's context current, or none yet."""
    _call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        yield
    finally:
        _library().cuCtxPopCurrent_v2(byref(c_void_p()))


@cache
def _module(source: Path, index: int) -> c_void_p:
    image = cached_image(source, target_for(torch.cuda.get_device_capability(index)))
    _call("cuModuleLoadData", byref(module := c_void_p()), image)
    return module


@cache
def _function(source: Path, kernel: str, index: int) -> c_void_p:
    _call("cuModuleGetFunction", byref(function := c_void_p()), _module(source, index), kernel.encode())
    return function


def enqueue(source: Path, kernel: str, arguments: Arguments, blocks: Size, threads: Size) -> None:
    """Queues the kernel on torch's current stream for the arguments' device. The driver copies the struct."""
    if arguments.device.type != "cuda":
        raise ValueError(f"the cuda back end cannot run on {arguments.device}")
    index = torch.cuda.current_device() if arguments.device.index is None else arguments.device.index
    stream = c_void_p(torch.cuda.current_stream(index).cuda_stream)
    parameters = (c_void_p * 1)(ctypes.addressof(arguments.struct))
    with _on_device(index):
        _call(
            "cuLaunchKernel", _function(source, kernel, index), *blocks, *threads, 0, stream, parameters, None
        )
