"""The main memory that a run may count on."""

from types import SimpleNamespace

import pytest
import torch

from recon.data import memory
from recon.learning.memory import usable_bytes
from tests.data import captures

GIB, CPU = 2**30, torch.device("cpu")


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        (None, {}, 16),
        ("0::/", {"memory.max": "max"}, 16),
        ("0::/", {"memory.max": 2 * GIB}, 2),
        ("0::/job/step", {"job/memory.max": 3 * GIB, "job/step/memory.max": "max"}, 3),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 4 * GIB}, 4),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 2**63 - 4096}, 16),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, groups, limits, expected):
    files = {"proc/self/cgroup": groups}
    for name, content in (files | {f"sys/fs/cgroup/{name}": x for name, x in limits.items()}).items():
        if content is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=16 * GIB))
    assert usable_bytes(CPU) == expected * GIB


@pytest.mark.parametrize(
    ("machine", "ranks", "settings", "cache"),
    [
        (2, 1, {}, 0.5),
        (256, 1, {}, 64),
        (256, 8, {}, 8),
        (2, 8, {"cache_mb": 4096}, 4),
        (2, 1, {"cache_mb": 0}, 0),
    ],
)
def test_the_photo_cache_follows_the_machine(tmp_path, monkeypatch, machine, ranks, settings, cache):
    monkeypatch.setattr(memory, "main_memory_bytes", lambda: machine * GIB)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    captures.write_transforms(tmp_path, captures.ring())
    assert captures.load(tmp_path, **settings).cache_bytes == cache * GIB
