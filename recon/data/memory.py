"""The main memory that this process may count on, and the photos' share of it."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")
CACHE_SHARE = 0.25  # corrected photos may take as much again


def main_memory_bytes() -> int:
    """All of it, and not what is free just now, so that a run repeats."""
    if sys.platform == "linux":
        return min(_linux_limits())
    import psutil

    return psutil.virtual_memory().total


def default_cache_bytes() -> float:
    """Each of the ranks that torchrun starts on a machine has a cache of its own."""
    return CACHE_SHARE * main_memory_bytes() / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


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
