"""Trains on copies of a scene with one fault each, and sets their test scores beside the clean copy's.

The copies are `<prefix>-clean`, `-poses`, `-exposure`, `-passers` and `-backdrop`; any but the first may be
missing. docs/benchmarks.md describes the faults.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
from contest import print_header, print_row
from scipy.spatial.transform import Rotation

from recon import Run, Scene, SceneSettings, load_scene, load_settings, train
from recon.training.metrics import psnr

FAULTS = ("clean", "poses", "exposure", "passers", "backdrop")


def degrees_off(run: Run, clean: Scene) -> np.ndarray:
    """Of each training camera, up to a turn that all share."""
    true = Rotation.from_matrix([view.camera.world_from_camera[:3, :3] for view in clean.train])
    found = Rotation.from_matrix([run.train_cameras[v.name].world_from_camera[:3, :3] for v in clean.train])
    between = true * found.inv()
    return np.degrees((between * between.mean().inv()).magnitude())


def subject_psnrs(run: Run, clean: Scene) -> list[float]:
    """Of the pixels that are opaque in the clean copy."""
    scores = []
    for view in clean.test:
        color, photo = run.field.render(run.test_cameras[view.name], run.background).color.cpu(), view.photo()
        scores.append(psnr(color, photo.composite(run.background), (photo.pixels[..., 3:] < 255).any(2)))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["points", "voxel"])
    parser.add_argument("prefix")
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()
    clean = load_scene(SceneSettings(path=Path(f"{args.prefix}-clean")))
    print_header("fault", "PSNR", "aligned", "subject: mean, worst", "degrees off: mean, worst", "seconds")
    for fault in FAULTS:
        if not (path := Path(f"{args.prefix}-{fault}")).exists():
            continue
        with tempfile.TemporaryDirectory() as folder:
            values = {"model": args.model, "scene.path": path, "train.steps": args.steps, "output": folder}
            run = train(load_settings(None, values))
            metrics = run.metrics
        assert metrics is not None
        subject, degrees = subject_psnrs(run, clean), degrees_off(run, clean)
        print_row(
            fault,
            *(f"{metrics[key]:.2f}" for key in ("psnr", "psnr_aligned")),
            f"{mean(subject):.2f}, {min(subject):.2f}",
            f"{degrees.mean():.2f}, {degrees.max():.2f}",
            f"{metrics['train_seconds']:.0f}",
        )


if __name__ == "__main__":
    main()
