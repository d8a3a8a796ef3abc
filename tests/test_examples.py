import runpy
import sys
from pathlib import Path

import pytest

from recon.demo.scene import write_demo_scene

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    write_demo_scene(
        folder := tmp_path_factory.mktemp("examples") / "demo", size=32, train_views=20, test_views=2
    )
    return folder


@pytest.mark.parametrize(("name", "steps"), [("splats.py", 200), ("grid.py", 40)])
def test_an_example_learns_the_scene(name, steps, scene, monkeypatch):
    def psnr_after(steps):
        monkeypatch.setattr(sys, "argv", [name, str(scene), str(steps)])
        return runpy.run_path(str(EXAMPLES / name))["psnr"]

    assert psnr_after(steps) > psnr_after(1) + 5
