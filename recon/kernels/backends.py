"""The back ends, and the switch that forces one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Backend = Literal["reference", "cpu", "cuda"]

_forced: Backend | None = None


def forced_backend() -> Backend | None:
    return _forced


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
