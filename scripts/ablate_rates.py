"""Does a learning rate for each point or voxel help? Trains every rule with several seeds, on all views
and on 12.

Runs have a fixed number of steps and one thread each, so the table repeats whatever else the machine does.
A control has no per-point rates but twice the base rates: a rule must beat more than a plain speed-up.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from recon.data import load_scene
from recon.data.scene import Scene
from recon.data.settings import SceneSettings
from recon.field.protocol import Job
from recon.points.cloud import base_rates
from recon.points.recipe import Recipe
from recon.training.metrics import psnr
from recon.training.models import make_learner
from recon.training.settings import load_settings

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


@lru_cache(maxsize=1)
def cached_scene(settings: SceneSettings) -> Scene:
    return load_scene(settings)


def score(overrides: dict[str, Any]) -> float:
    torch.set_num_threads(1)
    settings = load_settings(overrides=overrides)
    scene, steps, background = (
        cached_scene(settings.scene),
        overrides["train.steps"],
        settings.scene.background_color,
    )
    job = Job(
        replace(scene, test=[]),
        background,
        seed=settings.train.seed,
        steps=steps,
        optimizer=settings.optimizer,
    )
    learner = make_learner(settings, job)
    for step in range(steps):
        learner.step(step, step / steps)
    return statistics.mean(
        float(psnr(learner.field.render(view.camera, background).color, view.photo().composite(background)))
        for view in scene.test
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=RULES)
    parser.add_argument("--scenes", nargs="+", default=["bonsai", "lego"], help="folders in RECON_SCENES")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--downscale", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")

    rules, columns = RULES[args.model], list(itertools.product(args.scenes, (None, 12)))
    common = {"model": args.model, "train.steps": args.steps, "scene.downscale": args.downscale}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        scores = {}
        for (scene, views), name in itertools.product(columns, rules):
            own = {"scene.path": Path(os.environ["RECON_SCENES"], scene), "scene.max_train_views": views}
            runs = [common | own | rules[name] | {"train.seed": seed} for seed in range(args.seeds)]
            scores[name, scene, views] = [pool.submit(score, run) for run in runs]
        print("| rule |", *(f"{scene}, {views or 'all'} views |" for scene, views in columns))
        print("| --- " * (len(columns) + 1) + "|")
        for name in rules:
            values = [[future.result() for future in scores[name, *column]] for column in columns]
            spreads = [statistics.stdev(seeds) if args.seeds > 1 else 0 for seeds in values]
            cells = (
                f"{statistics.mean(seeds):.2f} ± {spread:.2f} |"
                for seeds, spread in zip(values, spreads, strict=True)
            )
            print(f"| {name} |", *cells)


if __name__ == "__main__":
    main()
