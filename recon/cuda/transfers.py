"""Copies to a GPU that do not wait for it."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from pageable memory waits for all queued work, and one from pinned memory does not.

    torch reuses pinned blocks, each once its copy is done.
    """
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
