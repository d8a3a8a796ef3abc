"""The CUDA back end."""

import torch


def available(device: torch.device) -> bool:
    return False
