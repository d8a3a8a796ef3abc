"""How much memory a model and its photos may take."""

import torch

from recon.data.memory import main_memory_bytes
from recon.errors import InputError
from recon.field.protocol import Job

MODEL_SHARE = 0.5  # of the device's memory, for a model of default size
PHOTO_SHARE = 0.25  # of a GPU's


def usable_bytes(device: torch.device) -> int:
    """On a GPU, what is free or already this process's: a desktop or another job may hold the rest."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return main_memory_bytes()


def check_fits(needed: float, device: torch.device, setting: str) -> None:
    if needed > (usable := usable_bytes(device)):
        raise InputError(
            f"training needs about {needed / 2**30:,.1f} GiB, and {device} "
            f"has {usable / 2**30:,.1f}; lower {setting}"
        )


def least_usable_bytes(job: Job) -> float:
    return least_of_ranks(job, usable_bytes(job.device))


def least_of_ranks(job: Job, own_bytes: float) -> float:
    """The rank with the least memory decides for all."""
    each = torch.zeros(job.ranks.size, device=job.device)
    each[job.ranks.rank] = own_bytes
    job.ranks.sum(each)
    return float(each.min())


def model_bytes(job: Job) -> float:
    """The most that a model of default size takes."""
    return MODEL_SHARE * least_usable_bytes(job)
