"""Writes the tiny checkpoints in tests/fixtures/checkpoints, which every later release must open and resume.

Run it when the format version rises. It writes only the current version's files. Each is stopped part of
the way through, and has beside it the picture that it rendered when it was made.
"""

import shutil
import signal
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recon.demo.scene import write_demo_scene
from recon.training.checkpoint import VERSION, load_newest, save_checkpoint
from recon.training.loop import train
from recon.training.pictures import to_image
from recon.training.run import load_run
from recon.training.settings import load_settings
from recon.training.signals import Stopped

FIXTURES = Path(__file__).parents[2] / "tests" / "fixtures" / "checkpoints"
STEPS, STOP_AFTER = 160, 130
MODELS = {
    "points": {"points.max_points": 60, "points.start": "random"},
    "voxel": {"voxel.resolution": 8},
}


def make(model: str, scene: Path, work: Path) -> Path:
    values = {
        "model": model,
        "scene.path": scene,
        "output": work,
        "train.steps": STEPS,
        "train.device": "cpu",
    }
    with suppress(Stopped):
        train(
            load_settings(None, values | MODELS[model]),
            callback=lambda state: signal.raise_signal(signal.SIGTERM) if state.step == STOP_AFTER else None,
        )
    saved = load_newest(work, lambda checkpoint: checkpoint)
    anywhere = {"scene": saved.settings.scene.model_copy(update={"path": Path("scene")}), "output": None}
    path = save_checkpoint(replace(saved, settings=saved.settings.model_copy(update=anywhere)), work)
    fixture = Path(shutil.copy(path, FIXTURES / f"{model}-v{VERSION}.pt"))
    run = load_run(fixture, "cpu")
    camera = next(iter(run.test_cameras.values()))
    to_image(run.field.render(camera, run.background).color).save(fixture.with_suffix(".png"))
    return fixture


def main() -> None:
    scene = FIXTURES / "scene"
    if not scene.exists():  # older fixtures were trained on it too
        write_demo_scene(scene, size=16, train_views=6, test_views=1)
    for model in MODELS:
        with tempfile.TemporaryDirectory() as work:
            fixture = make(model, scene, Path(work))
        print(f"{fixture.name}: {fixture.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
