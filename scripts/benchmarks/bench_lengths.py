"""Does more work give a better picture? Trains on tiny photos, for up to as many passes as a GPU makes.

Scores are on the suite's validation views. Runs have one thread each. Scenes are folders in RECON_SCENES.
"""

import argparse
import os
from itertools import accumulate
from typing import Any

from contest import Contender, contest, print_header, print_row
from validation import scene_settings

DOWNSCALES = {"lego": 8, "garden": 4, "horns": 4}


def compare_lengths(trials: dict[str, dict[str, Any]], lengths: list[int]) -> None:
    runs = [Contender(f"{steps:,} steps", overrides={"train.steps": steps}) for steps in lengths]
    print_header("case", *(run.name for run in runs), "gain", "worst fall")
    for trial, scores in contest(runs, trials, seeds=1, side_by_side=True):
        psnrs = [score.psnr for [score] in scores]
        fall = max(best - psnr for best, psnr in zip(accumulate(psnrs, max), psnrs, strict=True))
        print_row(trial, *(f"{value:.2f}" for value in (*psnrs, psnrs[-1] - psnrs[0], fall)))


def compare_resumed(trials: dict[str, dict[str, Any]], first: int, last: int) -> None:
    runs = [
        Contender(f"{first:,} steps", overrides={"train.steps": first}),
        Contender(f"resumed to {last:,}", overrides={"train.steps": last}, first_steps=first),
        Contender(f"{last:,} afresh", overrides={"train.steps": last}),
    ]
    print_header("case", *(run.name for run in runs), "cost of resuming")
    for trial, scores in contest(runs, trials, seeds=1, side_by_side=True):
        short, resumed, fresh = (score.psnr for [score] in scores)
        print_row(trial, *(f"{value:.2f}" for value in (short, resumed, fresh, fresh - resumed)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=["points", "voxel"])
    parser.add_argument("--cases", nargs="+", choices=DOWNSCALES, default=list(DOWNSCALES), metavar="SCENE")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=int, nargs="+", default=[1000, 4000, 16000, 64000])
    length.add_argument(
        "--resume", type=int, nargs=2, metavar=("FROM", "TO"), help="a lengthened run against a fresh one"
    )
    args = parser.parse_args()
    if "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")
    trials = {
        f"`{model}`, {scene}": scene_settings(scene, small=False)
        | {"model": model, "scene.downscale": DOWNSCALES[scene]}
        for model in args.models
        for scene in args.cases
    }
    if args.resume:
        compare_resumed(trials, *sorted(args.resume))
    else:
        compare_lengths(trials, sorted(args.steps))


if __name__ == "__main__":
    main()
