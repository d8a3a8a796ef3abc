"""Loads and launches kernels through the CUDA driver: the only code of ours that talks to a GPU."""

import ctypes
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from recon.cuda.compiler import cached_image, target_for
from recon.cuda.errors import CudaError, DriverOutOfMemory
from recon.kernels.structs import Arguments

Size = tuple[int, int, int]
_OUT_OF_MEMORY = 2  # a CUresult


class Launch(NamedTuple):
    source: Path
    kernel: str
    arguments: Arguments
    blocks: Size
    threads: Size


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    function = getattr(_library(), name)
    if (status := function(*arguments)) == _OUT_OF_MEMORY:
        torch.cuda.empty_cache()  # torch does this when its own allocations fail, but not for the driver's
        status = function(*arguments)
    if status:
        _library().cuGetErrorName(status, byref(text := c_char_p()))
        error = DriverOutOfMemory if status == _OUT_OF_MEMORY else CudaError
        raise error(text.value.decode() if text.value else f"CUDA error {status}")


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


def _index_of(device: torch.device) -> int:
    if device.type != "cuda":
        raise ValueError(f"the cuda back end cannot run on {device}")
    return torch.cuda.current_device() if device.index is None else device.index


def _stream(index: int) -> c_void_p:
    return c_void_p(torch.cuda.current_stream(index).cuda_stream)


def _parameters(arguments: Arguments) -> ctypes.Array[c_void_p]:
    return (c_void_p * 1)(ctypes.addressof(arguments.struct))


def enqueue(source: Path, kernel: str, arguments: Arguments, blocks: Size, threads: Size) -> None:
    """Queues the kernel on torch's current stream for the arguments' device. The driver copies the struct."""
    index = _index_of(arguments.device)
    with _on_device(index):
        function = _function(source, kernel, index)
        _call("cuLaunchKernel", function, *blocks, *threads, 0, _stream(index), _parameters(arguments), None)


class _KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1, which the functions with no suffix take in every driver."""

    _fields_ = (
        ("function", c_void_p),
        ("blocks", c_uint * 3),
        ("threads", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", ctypes.POINTER(c_void_p)),
        ("extra", c_void_p),
    )


class Graph:
    """Launches that run one after another, and cost the host one call."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._index = _index_of(launches[0].arguments.device)
        self._nodes: list[tuple[c_void_p, Any]] = []
        with _on_device(self._index):
            _call("cuGraphCreate", byref(graph := c_void_p()), 0)
            weakref.finalize(self, _library().cuGraphDestroy, graph).atexit = False
            for source, kernel, arguments, blocks, threads in launches:
                function = _function(source, kernel, self._index)
                content = byref(_KernelNode(function, blocks, threads, 0, _parameters(arguments)))
                earlier = (c_void_p * len(self._nodes[-1:]))(*(node for node, _ in self._nodes[-1:]))
                _call(
                    "cuGraphAddKernelNode",
                    byref(node := c_void_p()),
                    graph,
                    earlier or None,
                    c_size_t(len(earlier)),
                    content,
                )
                self._nodes.append((node, content))
            self._executable = c_void_p()
            _call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_ulonglong(0))
            weakref.finalize(self, _library().cuGraphExecDestroy, self._executable).atexit = False

    def launch(self, changed: Iterable[int]) -> None:
        """The driver copies the structs of the `changed` launches again. Queued runs keep their own."""
        with _on_device(self._index):
            for index in changed:
                _call("cuGraphExecKernelNodeSetParams", self._executable, *self._nodes[index])
            _call("cuGraphLaunch", self._executable, _stream(self._index))
