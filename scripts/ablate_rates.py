"""Does a learning rate for each point or voxel help? Trains every rule with several seeds, on all views
and on 12, and scores it on the suite's validation views.

Runs have a fixed number of steps and one thread each, so the table repeats whatever else the machine does.
A control has no per-point rates but twice the base rates: a rule must beat more than a plain speed-up.
"""

import argparse
import os
from typing import Any

from contest import Contender, contest, mean_and_spread, print_header, print_row
from validation import CASES, scene_settings

from recon.points.cloud import base_rates
from recon.points.recipe import Recipe

RULES: dict[str, dict[str, dict[str, Any]]] = {
    "points": {
        "none": {"points.point_rate": "none"},
        "none, twice the rates": {
            "points.point_rate": "none",
            "optimizer.rates": {name: 2 * rate for name, rate in base_rates(Recipe()).items()},
        },
        "confidence": {"points.point_rate": "confidence"},
        "+ densification": {"points.point_rate": "densification"},
        "+ `adapt_lr`": {"points.point_rate": "densification", "optimizer.adapt_lr": "relative"},
    },
    "voxel": {
        "none": {"voxel.voxel_rate": "none"},
        "DVGO's": {"voxel.voxel_rate": "coarse"},
        "with occlusion, in all stages": {"voxel.voxel_rate": "visible"},
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=RULES)
    parser.add_argument("--scenes", nargs="+", choices=CASES, default=["bonsai", "lego"], metavar="SCENE")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--downscale", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")

    common = {"model": args.model, "train.steps": args.steps, "scene.downscale": args.downscale}
    trials = {
        f"{scene}, {views or 'all'} views": scene_settings(scene, small=True)
        | common
        | {"scene.max_train_views": views}
        for scene in args.scenes
        for views in (None, 12)
    }
    rules = [Contender(name, overrides=overrides) for name, overrides in RULES[args.model].items()]
    columns = dict(contest(rules, trials, args.seeds, side_by_side=True))
    print_header("rule", *columns)
    for rule, *cells in zip(rules, *columns.values(), strict=True):
        print_row(rule.name, *(mean_and_spread([score.psnr for score in seeds]) for seeds in cells))


if __name__ == "__main__":
    main()
