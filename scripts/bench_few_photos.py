"""Trains on a few of each scene's photos, and sets the score beside its target.

Scores are on the test views. To tune, pass --validation.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

from contest import print_header, print_row
from validation import train_and_score

from recon import load_settings, train

CASES = {"lego": (2, 8, 25.0), "fern": (2, 3, 20.5), "garden": (1, 12, 20.5)}  # downscale, photos, target


def score_on_test_views(overrides: dict[str, Any]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        metrics = train(load_settings(None, overrides | {"output": folder})).metrics
    assert metrics is not None
    return metrics["psnr"], metrics["ssim"]


def score_on_validation_views(overrides: dict[str, Any]) -> tuple[float, float]:
    score = train_and_score(overrides)
    return score.psnr, score.ssim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=CASES, default=list(CASES), help="in RECON_SCENES")
    parser.add_argument("--model", choices=("points", "voxel"), default="points")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    score = score_on_validation_views if args.validation else score_on_test_views
    print_header("scene", "photos", "PSNR", "SSIM", "target for `points`")
    for name in args.scenes:
        downscale, photos, target = CASES[name]
        overrides = {"model": args.model, "train.steps": args.steps}
        overrides["scene.path"] = Path(os.environ["RECON_SCENES"], name)
        psnr, ssim = score(overrides | {"scene.downscale": downscale, "scene.max_train_views": photos})
        print_row(name, photos, f"{psnr:.2f}", f"{ssim:.3f}", target)


if __name__ == "__main__":
    main()
