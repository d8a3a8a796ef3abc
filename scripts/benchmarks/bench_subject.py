"""Scores the subject's silhouette in a run's test views, as intersection over union with the true one.

`table` writes the demo's still life on a wide table, and beside it the still life alone. `paper` puts a
capture with alpha before a shaded backdrop. `score` takes a run, and the capture whose alpha is the truth.

  python scripts/benchmarks/bench_subject.py table scenes
  recon train scenes/table --set output=runs/table
  python scripts/benchmarks/bench_subject.py score runs/table scenes/alone
"""

import argparse
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, normalize

from recon import Camera, SceneSettings, load_run, load_scene
from recon.data.scene import View
from recon.demo import textures
from recon.demo.scene import still_life, write_demo_scene
from recon.demo.shapes import Box
from recon.export.selection import Selection, selected
from recon.field.protocol import Field
from recon.subject.sam import MODEL, VARIABLE

TABLE_TOP, TABLE_HALF_SIZE = -0.124, (2.6, 2.6, 0.05)  # the still life's board ends at that height
PAPER, SHADING, NOISE = (0.66, 0.64, 0.6), 0.2, 0.005


def cloth(points: np.ndarray) -> np.ndarray:
    x, y, _ = points
    weave = (
        np.sin(9 * x + 2 * np.sin(3 * y)) * np.sin(7 * y + 2 * np.sin(4 * x)) + np.sin(23 * x - 31 * y) / 2
    )
    return textures.rgb("8d9678") * (1 + 0.4 * weave)


def table(folder: Path, size: int) -> None:
    solids = still_life()
    position = np.array([[0], [0], [TABLE_TOP - TABLE_HALF_SIZE[2]]], np.float32)
    top = replace(solids[0], shape=Box(TABLE_HALF_SIZE), position=position, texture=cloth)
    write_demo_scene(folder / "alone", size=size, train_views=2)
    write_demo_scene(folder / "table", size=size, solids=[*solids, top])
    _put_on_paper(folder / "table")


def paper(capture: Path, folder: Path) -> None:
    shutil.copytree(capture, folder, copy_function=shutil.copyfile)
    _put_on_paper(folder)


def _put_on_paper(folder: Path) -> None:
    scene, generator = load_scene(SceneSettings(path=folder, downscale=1)), torch.Generator().manual_seed(0)
    for view in scene.train + scene.test:
        rising = normalize(view.camera.rays()[1], dim=2)[..., 2:]
        color = view.photo().composite(torch.tensor(PAPER) * (1 + SHADING * rising))
        color += NOISE * torch.randn(color.shape, generator=generator)
        Image.fromarray((255 * color).round().clamp(0, 255).byte().numpy()).save(view.file)


def overlap(field: Field, camera: Camera, truth: View) -> float:
    alpha = truth.photo().pixels[None, ..., 3] / 255
    true = adaptive_avg_pool2d(alpha, (camera.height, camera.width))[0] > 0.5
    found = field.render(camera, (0, 0, 0)).alpha.cpu() > 0.5
    return float((found & true).sum() / (found | true).sum())


def score(run: Path, truth: Path, whole: bool) -> None:
    trained, started = load_run(run), time.process_time()
    field = selected(trained.asset(), Selection(subject=not whole)).field
    seconds = time.process_time() - started
    pairs = zip(
        trained.test_cameras.values(), load_scene(SceneSettings(path=truth, downscale=1)).test, strict=True
    )
    scores = [overlap(field, camera, view) for camera, view in pairs]
    how = "trained alone" if whole else f"{VARIABLE}={os.environ.get(VARIABLE, MODEL)}"
    print(f"- {run.name}, {how}: IoU {fmean(scores):.3f}, at least {min(scores):.3f}, {seconds:.0f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for function, paths in {table: ["folder"], paper: ["capture", "folder"], score: ["run", "truth"]}.items():
        command = commands.add_parser(function.__name__)
        command.set_defaults(function=function)
        for name in paths:
            command.add_argument(name, type=Path)
    commands.choices["table"].add_argument("--size", type=int, default=256)
    commands.choices["score"].add_argument("--whole", action="store_true", help="for scene.subject's runs")
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)
