"""Picks the back end that runs an operation."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal, get_args

import torch

Backend = Literal["reference", "cpu", "cuda"]

_forced: Backend | None = None


@cache
def _package(backend: Backend) -> ModuleType:
    """Imported late, since both import this package."""
    return import_module(f"recon.{backend}")


def backend_for(tensor: torch.Tensor) -> Backend:
    """The fastest working back end for this tensor's device and dtype."""
    if tensor.dtype != torch.float32:
        return "reference"
    if _forced is not None:
        return _forced
    if tensor.is_cpu and _package("cpu").available():
        return "cpu"
    if tensor.is_cuda and _package("cuda").available(tensor.device):
        return "cuda"
    return "reference"


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Runs all float32 work of this process on one back end, for comparisons and debugging."""
    global _forced
    if backend not in get_args(Backend):
        raise ValueError(f"unknown back end {backend!r}; choose from {', '.join(get_args(Backend))}")
    previous, _forced = _forced, backend
    try:
        yield
    finally:
        _forced = previous
