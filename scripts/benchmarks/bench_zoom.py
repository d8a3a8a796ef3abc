"""Trains Gaussians on shrunken photos, and scores them at full size, as a viewer that zooms in sees them.

The mark to meet is the small render, enlarged bicubically. Scores are on the suite's validation views.
"""

import argparse
import math
import tempfile
from pathlib import Path
from statistics import mean
from unittest import mock

import torch
from contest import print_header, print_row
from validation import validation_scene

from recon import load_settings, train
from recon.training.metrics import evaluate, psnr

NEEDLE = 30  # the longest axis over the second


def measure(overrides: dict[str, object]) -> list[str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("recon.training.loop.load_scene", validation_scene),
    ):
        run = train(load_settings(None, overrides | {"output": folder}))
    small, large = (
        list(evaluate(run.field, validation_scene(settings).test, run.background))
        for settings in (run.settings.scene, run.settings.scene.model_copy(update={"downscale": 1}))
    )
    enlarged = []
    for near, far in zip(large, small, strict=True):
        planes = far.rendering.color.permute(2, 0, 1)[None]
        planes = torch.nn.functional.interpolate(planes, near.target.shape[:2], mode="bicubic")
        enlarged.append(float(psnr(planes[0].permute(1, 2, 0).clamp(0, 1), near.target)))
    _, second, longest = run.field.gaussians.log_scales.sort(1).values.T
    scores = [view.psnr for view in small], enlarged, [view.psnr for view in large]
    needles = (longest - second > math.log(NEEDLE)).float().mean()
    return [*(f"{mean(column):.2f}" for column in scores), f"{needles:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--downscale", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()
    common = {"model": "points", "scene.path": args.scene, "scene.downscale": args.downscale}
    common["train.steps"] = args.steps
    rows = {flag: measure(common | {"points.antialiased": flag}) for flag in ("false", "true")}
    print_header("`points.antialiased`", "as trained", "enlarged", "rendered at full size", "needles")
    for flag, cells in rows.items():
        print_row(flag, *cells)


if __name__ == "__main__":
    main()
