"""Does more work give a better picture? Trains on tiny photos, for up to as many passes as a GPU makes.

Scores are on the suite's validation views. Runs have one thread each. Scenes are folders in RECON_SCENES.
"""

import argparse
import os
from itertools import accumulate

from contest import Contender, contest, print_header, print_row
from validation import scene_settings

DOWNSCALES = {"lego": 8, "garden": 4, "horns": 4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=["points", "voxel"])
    parser.add_argument("--steps", type=int, nargs="+", default=[1000, 4000, 16000, 64000])
    args = parser.parse_args()
    if "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")
    lengths = [
        Contender(f"{steps:,} steps", overrides={"train.steps": steps}) for steps in sorted(args.steps)
    ]
    trials = {
        f"`{model}`, {scene}": scene_settings(scene, small=False)
        | {"model": model, "scene.downscale": downscale}
        for model in args.models
        for scene, downscale in DOWNSCALES.items()
    }
    print_header("case", *(length.name for length in lengths), "gain", "worst fall")
    for trial, scores in contest(lengths, trials, seeds=1, side_by_side=True):
        psnrs = [score.psnr for [score] in scores]
        fall = max(best - psnr for best, psnr in zip(accumulate(psnrs, max), psnrs, strict=True))
        print_row(trial, *(f"{value:.2f}" for value in (*psnrs, psnrs[-1] - psnrs[0], fall)))


if __name__ == "__main__":
    main()
