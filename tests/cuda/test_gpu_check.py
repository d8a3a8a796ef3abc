"""scripts/gpu_check.py, rehearsed."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from recon.data.camera import Camera
from recon.kernels.checks import Check
from recon.points import Gaussians, rasterize
from tests.cuda.pretend import GPU, pretend_gpu

SCENE = Path(__file__).parents[1] / "fixtures/checkpoints/scene"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("gpu_check")


def rehearse(script, monkeypatch, report):
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "--rehearse", "--report", str(report)])
    with pytest.raises(SystemExit) as exit:
        script.main()
    return exit.value.code, report.read_text(encoding="utf-8")


def rasterization(means, quats, scales, opacities, colors, viewmats, Ks, width, height, **options):
    """gsplat's documented interface, over our rasterizer."""
    assert opacities.shape == (len(means),) and colors.shape == (len(means), 16, 3)
    assert viewmats.shape == (1, 4, 4) and Ks.shape == (1, 3, 3) and options["sh_degree"] == 3
    (fx, _, cx), (_, fy, cy), _ = Ks[0].tolist()
    camera = Camera(width, height, fx, fy, cx, cy, np.linalg.inv(viewmats[0].double().numpy()))
    cloud = Gaussians(means, scales.log(), quats, opacities[:, None].logit(), colors[:, 0], colors[:, 1:].mT)
    return rasterize(cloud, camera).color[None], None, {}


def test_a_rehearsal_runs_every_part(script, monkeypatch, tmp_path):
    gsplat = SimpleNamespace(rasterization=rasterization, __spec__=ModuleSpec("gsplat", None))
    monkeypatch.setitem(sys.modules, "gsplat", gsplat)
    status, report = rehearse(script, monkeypatch, tmp_path / "report.md")
    assert not status and report.count(": ok (") == 7 and "not a GPU" in report, report
    assert "primitives at 26 × 17" in report and "| `march` |" in report
    (row,) = [line for line in report.splitlines() if line.startswith("| gsplat")]
    assert float(row.split("|")[-2]) > 60


def test_failures_are_reported_and_the_other_parts_still_run(script, monkeypatch, tmp_path):
    wrong = Check("coin", lambda device, generator: {"side": torch.rand(9)}, 1e-4)
    monkeypatch.setattr(script, "CHECKS", [wrong])
    for part in ("train", "profile"):
        monkeypatch.setattr(script, part, lambda *_, **__: 1 / 0)
    status, report = rehearse(script, monkeypatch, tmp_path / "report.md")
    assert status and report.count(": FAILED (") == 6 and "Optimizers: ok" in report
    assert "coin: side is off" in report and "ZeroDivisionError" in report


@pytest.mark.emulated
def test_a_step_on_a_gpu_is_timed_with_its_events(script, monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            self.timed = enable_timing

        def record(self):
            self.recorded = True

        def elapsed_time(self, later):
            return 0.25 * (self.timed and self.recorded and later.recorded)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: None)
    choices = {"model": "points", "points.max_points": 100, "points.start": "random"}
    with pretend_gpu():
        lines = script.profile(SCENE, choices, (26, 17), GPU, grow=2, timed=2)
    assert "| `measure_loss` | 0.250 |" in lines
