"""Trains one field on every kind of scene, and scores it on validation views. Tune with this.

With --against, another checkout takes turns with this one: `git worktree add ../release <commit>` makes one.
With --other, other settings do, in that checkout or in this one.
Cells are the mean and standard deviation over seeds. Scenes are folders in RECON_SCENES, on two lists:
the papers' `benchmark` scenes, and `casual` captures. A default is judged on both.
"""

import argparse
import math
import os
from pathlib import Path
from statistics import geometric_mean, mean, median, variance

from contest import HERE, Contender, contest, mean_and_spread, parse_overrides, print_header, print_row
from validation import CASES, Score, add_cases_option, cases_named, scene_settings

QUICK_SECONDS, FULL_SECONDS = 10, 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["points", "voxel"])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--full", action="store_true", help="full-size photos, a minute a run")
    add_cases_option(parser, "--cases")
    parser.add_argument("--sheets", type=Path, metavar="FOLDER", help="saves a fly-through of each run")
    parser.add_argument("--seeds", type=int, default=3)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=float, help=f"a run; {QUICK_SECONDS}, or {FULL_SECONDS} if full")
    length.add_argument("--steps", type=int, help="a fixed number of steps instead of a time")
    parser.add_argument("--side-by-side", action="store_true", help="with --steps: a run a core, untimed")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="overrides a setting")
    parser.add_argument(
        "--other", nargs="+", default=[], metavar="KEY=VALUE", help="for the other runs alone"
    )
    parser.add_argument("--test-views", action="store_true", help="for figures to publish, never to tune")
    args = parser.parse_args()
    if "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")
    if args.against and not (args.against / "recon" / "__init__.py").is_file():
        parser.error(f"{args.against} is not a checkout of recon")
    if args.side_by_side and not args.steps:
        parser.error("--side-by-side needs --steps")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    return args


def psnrs(scores: list[Score]) -> list[float]:
    return [score.psnr for score in scores]


def step_ms(scores: list[Score]) -> float:
    return median(1000 * score.seconds / score.steps for score in scores)


def spread(ours: list[Score], theirs: list[Score]) -> str:
    """The standard deviation of the difference between a run of each."""
    return f"{math.sqrt(variance(psnrs(ours)) + variance(psnrs(theirs))):.2f}" if len(ours) > 1 else ""


def main() -> None:
    args = parse_arguments()
    seconds = args.seconds or (FULL_SECONDS if args.full else QUICK_SECONDS)
    common = {"model": args.model}
    common |= {"train.steps": args.steps} if args.steps else {"train.max_minutes": seconds / 60}
    common |= parse_overrides(args.set)
    trials = {case: scene_settings(case, small=not args.full) | common for case in cases_named(args.cases)}
    compares = bool(args.against or args.other)
    other = Contender("other", args.against or HERE, parse_overrides(args.other))
    contenders = [Contender("this"), *([other] if compares else [])]

    compared = ["other PSNR", "gain", "spread", "step time over other's", "aligned gain"] if compares else []
    print_header("scene", "kind", "PSNR", "SSIM", "steps", "ms a step", "Gaussians or voxels", *compared)
    means, gains, ratios, aligned_gains = [], [], [], []
    results = contest(contenders, trials, args.seeds, args.side_by_side, args.test_views, args.sheets)
    for case, (ours, *others) in results:
        means.append(mean(psnrs(ours)))
        cells = [case, CASES[case].kind, mean_and_spread(psnrs(ours)), f"{mean(s.ssim for s in ours):.3f}"]
        cells += [f"{mean(s.steps for s in ours):,.0f}", f"{step_ms(ours):.1f}"]
        cells.append(f"{mean(s.primitives for s in ours):,.0f}")
        for theirs in others:
            gains.append(means[-1] - mean(psnrs(theirs)))
            ratios.append(step_ms(ours) / step_ms(theirs))
            cells += [mean_and_spread(psnrs(theirs)), f"{gains[-1]:+.2f}", spread(ours, theirs)]
            aligned_gains.append(mean(s.psnr_aligned for s in ours) - mean(s.psnr_aligned for s in theirs))
            cells += [f"{ratios[-1]:.3f}", f"{aligned_gains[-1]:+.2f}"]
        print_row(*cells)
    if compares:
        compared = ["", f"{mean(gains):+.2f}", "", f"{geometric_mean(ratios):.3f}"]
        compared.append(f"{mean(aligned_gains):+.2f}")
    print_row("mean", "", f"{mean(means):.2f}", "", "", "", "", *compared)


if __name__ == "__main__":
    main()
