"""How much memory a model and its photos may take."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch

from recon.errors import InputError
from recon.field.protocol import Job
from recon.field.recipe import SHARED

ROOT = Path("/")


def usable_bytes(device: torch.device) -> int:
    """On a GPU, what is free or already this process's: a desktop or another job may hold the rest."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    if sys.platform == "linux":
        return min(_linux_limits())
    import psutil

    return psutil.virtual_memory().total


def _linux_limits() -> Iterator[int]:
    """The machine's memory, and the limit of each control group around this process: a container, a job."""
    yield 1024 * int((ROOT / "proc/meminfo").read_bytes().partition(b"MemTotal:")[2].split()[0])
    with suppress(FileNotFoundError):  # a kernel without control groups
        for line in os.fsdecode((ROOT / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, own = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1 or 2
            group = PurePosixPath(own.lstrip("/"))
            for level in (group, *group.parents):  # a container sees its own group as the top one
                with suppress(OSError, ValueError):  # no such limit, or "max"
                    yield int((ROOT / "sys/fs/cgroup" / controllers / level / name).read_bytes())


def check_fits(needed: float, device: torch.device, setting: str) -> None:
    if needed > (usable := usable_bytes(device)):
        raise InputError(
            f"training needs about {needed / 2**30:,.1f} GiB, and {device} "
            f"has {usable / 2**30:,.1f}; lower {setting}"
        )


def least_usable_bytes(job: Job) -> float:
    """The rank with the least memory decides for all."""
    usable = torch.zeros(job.ranks.size, device=job.device)
    usable[job.ranks.rank] = usable_bytes(job.device)
    job.ranks.sum(usable)
    return float(usable.min())


def model_bytes(job: Job) -> float:
    """The most that a model of default size takes."""
    return SHARED.model_share * least_usable_bytes(job)
