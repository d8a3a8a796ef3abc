"""Checks an installed recon as a user meets it, on any system, in a folder of its own.

The kernels must build and match the reference. Each field must then train on them, keep a second run out of
its folder, save at Ctrl-C, and resume after its folder has moved.
"""

import json
import os
import signal
import tempfile
from contextlib import chdir
from pathlib import Path

import torch

import recon
from recon.cli import main as command
from recon.cpu.library import working_threads
from recon.demo.scene import write_demo_scene

STEPS = 12
SMALL = {"points": ["points.max_points=500", "points.start=random"], "voxel": ["voxel.resolution=24"]}


def check_training(model: str) -> None:
    project, moved = Path(f"{model} é"), Path(f"{model} moved")
    write_demo_scene(project / "photos", size=32, train_views=6, test_views=1)
    choices = [
        f"model={model}",
        f"scene.path={project / 'photos'}",
        f"output={project / 'run'}",
        *SMALL[model],
    ]
    choices += [f"train.steps={STEPS}", "train.device=cpu", "train.checkpoint_seconds=1e-9"]

    def interrupt(state: recon.TrainingState) -> None:
        if state.step == STEPS // 2:
            assert command(["train", "--set", *choices, "--resume"]) == 2, "a second run got into the folder"
            signal.raise_signal(signal.SIGINT)

    try:
        recon.train(recon.load_settings(None, choices), callback=interrupt)
    except KeyboardInterrupt as stop:
        print(stop)
    assert recon.load_run(project / "run", "cpu").step == STEPS // 2 + 1, "Ctrl-C did not save"
    project.rename(moved)
    assert command(["train", "--config", str(moved / "run" / "config.yaml"), "--resume"]) == 0
    metrics = json.loads((moved / "run" / "metrics.json").read_bytes())
    assert (metrics["backend"], metrics["steps"]) == ("cpu", STEPS) and metrics["peak_memory_mb"] > 0, metrics
    assert not list(moved.rglob(".partial*"))


def main() -> None:
    print(recon.__file__)
    assert not Path(recon.__file__).is_relative_to(Path(__file__).resolve().parents[2] / "recon"), (
        "not installed"
    )
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(2)
    assert command(["doctor"]) == 0 and working_threads() == 2
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for model in SMALL:
            check_training(model)
        assert command(["export", "points moved/run", "--upright", "--output", "points.html"]) == 0
    print("This install trains both fields on the native CPU back end.")


if __name__ == "__main__":
    main()
