"""How much memory a model may take."""

import os

import torch

from recon.errors import InputError
from recon.field.protocol import Job
from recon.field.recipe import SHARED


def check_fits(needed: float, device: torch.device, setting: str) -> None:
    if needed > (total := _total_bytes(device)):
        raise InputError(
            f"training needs about {needed / 2**30:,.1f} GiB, and {device} "
            f"has {total / 2**30:,.1f}; lower {setting}"
        )


def model_bytes(job: Job) -> float:
    """The most that a model of default size takes. The rank with the least memory decides for all."""
    totals = torch.zeros(job.ranks.size, device=job.device)
    totals[job.ranks.rank] = _total_bytes(job.device)
    job.ranks.sum(totals)
    return SHARED.memory_share * float(totals.min())


def _total_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
