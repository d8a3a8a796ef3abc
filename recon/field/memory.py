"""Refuses a model that cannot fit, before training starts."""

import os

import torch

from recon.errors import InputError


def check_fits(needed: float, device: torch.device, setting: str) -> None:
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    else:
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > total:
        raise InputError(
            f"training needs about {needed / 2**30:,.1f} GiB, and {device} "
            f"has {total / 2**30:,.1f}; lower {setting}"
        )
