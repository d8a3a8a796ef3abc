"""Allocation for large tensors that are read at scattered places."""

import ctypes
import mmap

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20


def on_huge_pages(fresh: Tensor) -> Tensor:
    """Asks Linux to back a tensor that has not been written yet with 2 MB pages, and returns it.

    With 4 kB pages, nearly every scattered row costs a walk of the page table as well as a cache miss.
    """
    if fresh.is_cpu and fresh.nbytes >= 2 * _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -fresh.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(fresh.data_ptr() + skipped), ctypes.c_size_t(fresh.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
    return fresh


def zeros_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return on_huge_pages(torch.empty_like(tensor, dtype=dtype)).zero_()
