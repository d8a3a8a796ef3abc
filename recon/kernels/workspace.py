"""Buffers that live from step to step, so that the loop does not allocate."""

import math

import torch
from torch import Tensor


class Workspace:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialised tensor, valid until this name is taken again."""
        size = math.prod(shape)
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            slack = 0 if buffer is None else size // 4
            buffer = self._buffers[name] = torch.empty(size + slack, dtype=dtype, device=self.device)
        return buffer[:size].view(shape)

    def counters(self, name: str, count: int) -> Tensor:
        """int32 zeros, which the kernels that count in them must leave as zeros."""
        if self.capacity(name) < count:
            self._buffers[name] = torch.zeros(count, dtype=torch.int32, device=self.device)
        return self._buffers[name][:count]

    def capacity(self, name: str) -> int:
        """How many elements `take` can give without allocating."""
        return len(self._buffers.get(name, ()))
