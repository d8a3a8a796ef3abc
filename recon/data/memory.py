"""The main memory that this process may count on, and the photos' share of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

ROOT = Path("/")
CACHE_SHARE = 0.25  # corrected photos may take as much again


def main_memory_bytes() -> int:
    """All of it, and not what is free just now, so that a run repeats."""
    return min([psutil.virtual_memory().total, *_container_limits()])


def default_cache_bytes() -> float:
    """Each of the ranks that torchrun starts on a machine has a cache of its own."""
    return CACHE_SHARE * main_memory_bytes() / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _container_limits() -> Iterator[int]:
    """The limit of each control group around this process, which psutil does not see."""
    with suppress(FileNotFoundError):  # a system without control groups
        for line in os.fsdecode((ROOT / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, own = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1 or 2
            group = PurePosixPath(own.lstrip("/"))
            for level in (group, *group.parents):  # a container sees its own group as the top one
                with suppress(OSError, ValueError):  # no such limit, or "max"
                    yield int((ROOT / "sys/fs/cgroup" / controllers / level / name).read_bytes())
