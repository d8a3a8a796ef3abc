"""Does a learning rate for each point or voxel help? Sets the default against tuned uniform rates, on the
suite's validation views, in short and long runs. docs/benchmarks.md says how those were tuned.

Runs have a fixed number of steps and one thread each, so the table repeats whatever else the machine does.
"""

import argparse
import math
import os
from statistics import mean
from typing import Any

from contest import Contender, contest, mean_and_spread, print_header, print_row
from validation import CASES, add_cases_option, cases_named, scene_settings

CONTROLS: dict[str, dict[str, Any]] = {
    "points": {
        "points.point_rate": "none",
        "optimizer.rates": {
            "means": 1.15e-3,
            "log_scales": 0.085,
            "quaternions": 0.028,
            "opacity_logits": 0.25,
            "sh_rest": 0.021,
        },
    },
    "voxel": {"voxel.voxel_rate": "none", "optimizer.rates": {"density": 0.38, "network": 0.016}},
}
NO_SURVEY = {f"refine.{name}": False for name in ("poses", "lens", "exposure", "outliers")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CONTROLS)
    add_cases_option(parser, "--scenes")
    parser.add_argument("--steps", type=int, nargs=2, default=[400, 2000], metavar=("SHORT", "LONG"))
    parser.add_argument("--shrink", type=int, default=1, help="the photos, beyond the suite's small size")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")

    trials = {
        f"{scene}, {steps}": scene_settings(scene, small=True)
        | NO_SURVEY
        | {"model": args.model, "train.steps": steps, "scene.downscale": args.shrink * CASES[scene].small}
        for scene in cases_named(args.scenes)
        for steps in args.steps
    }
    rules = [Contender("default"), Contender("control", overrides=CONTROLS[args.model])]
    results = contest(rules, trials, args.seeds, side_by_side=True)
    print_header(
        "scene",
        *(f"{steps:,} steps: {each}" for steps in args.steps for each in ("default", "control", "gain")),
    )
    means = []
    for scene in cases_named(args.scenes):
        cells, row = [], []
        for _ in args.steps:
            ours, control = ([score.psnr for score in seeds] for seeds in next(results)[1])
            cells += [mean_and_spread(ours), mean_and_spread(control), f"{mean(ours) - mean(control):+.2f}"]
            row += [mean(ours), mean(control), mean(ours) - mean(control)]
        print_row(scene, *cells)
        means.append(row)
    overall = list(map(mean, zip(*means, strict=True)))
    print_row("mean", *map(format, overall, [".2f", ".2f", "+.2f"] * 2))

    _, short_control, short_gain, _, long_control, long_gain = overall
    slope = (long_control - short_control) / math.log(args.steps[1] / args.steps[0])
    factors = " and ".join(f"{math.exp(gain / slope):.2f}" for gain in (short_gain, long_gain))
    print(f"\nAt its pace between the two lengths, the control draws level with {factors} times the steps.")


if __name__ == "__main__":
    main()
