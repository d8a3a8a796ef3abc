"""The main memory that a run may count on."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch

from recon.field import memory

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
def test_the_tightest_limit_on_linux_counts(tmp_path, monkeypatch, groups, limits, expected):
    files = {"proc/meminfo": f"MemTotal: {16 * 2**20} kB\nMemFree: 1 kB", "proc/self/cgroup": groups}
    for name, content in (files | {f"sys/fs/cgroup/{name}": x for name, x in limits.items()}).items():
        if content is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    assert memory.usable_bytes(CPU) == expected * GIB


def test_windows_has_no_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.setattr(sys, "platform", "win32")
    psutil = SimpleNamespace(virtual_memory=lambda: SimpleNamespace(total=8 * GIB))
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    assert memory.usable_bytes(CPU) == 8 * GIB
