"""Trains on a few of each scene's photos, and sets the score beside its target.

Scores are on the test views. To tune, pass --validation.
"""

import argparse
import os
from pathlib import Path

from contest import print_header, print_row
from validation import train_and_score

CASES = {"lego": (2, 8, 25.0), "fern": (2, 3, 20.5), "garden": (1, 12, 20.5)}  # downscale, photos, target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=CASES, default=list(CASES), help="in RECON_SCENES")
    parser.add_argument("--model", choices=("points", "voxel"), default="points")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    print_header("scene", "photos", "PSNR", "SSIM", "target for `points`")
    for name in args.scenes:
        downscale, photos, target = CASES[name]
        overrides = {"model": args.model, "train.steps": args.steps}
        overrides["scene.path"] = Path(os.environ["RECON_SCENES"], name)
        overrides |= {"scene.downscale": downscale, "scene.max_train_views": photos}
        score = train_and_score(overrides, test_views=not args.validation)
        print_row(name, photos, f"{score.psnr:.2f}", f"{score.ssim:.3f}", target)


if __name__ == "__main__":
    main()
