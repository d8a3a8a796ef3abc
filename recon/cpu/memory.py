"""Allocation for large tensors that are read at scattered places."""

import ctypes
import mmap
import sys

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25


def on_huge_pages(fresh: Tensor) -> Tensor:
    """Asks Linux to back a tensor that has not been written yet with 2 MB pages, and returns it.

    With 4 kB pages, nearly every scattered row costs a walk of the page table as well as a cache miss.
    """
    _advise(fresh, _MADV_HUGEPAGE)
    return fresh


def move_to_huge_pages(tensor: Tensor) -> None:
    """The same for a tensor that is in use, at the cost of one copy inside Linux (6.1 or later)."""
    _advise(tensor, _MADV_COLLAPSE)


def _advise(tensor: Tensor, advice: int) -> None:
    """Only a hint: addresses and contents stay, and a refusal is harmless."""
    if sys.platform == "linux" and tensor.is_cpu and tensor.nbytes >= 2 * _HUGE_PAGE:
        storage = tensor.untyped_storage()
        skipped = -storage.data_ptr() % mmap.PAGESIZE
        start, length = storage.data_ptr() + skipped, max(storage.nbytes() - skipped, 0)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), advice)


def zeros_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return on_huge_pages(torch.empty_like(tensor, dtype=dtype)).zero_()
