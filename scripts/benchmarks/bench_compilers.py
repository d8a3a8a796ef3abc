"""Times training steps with the kernels of the default compiler and of the packaged one.

The builds take turns at the steps of one run, so that both meet the same work and the same machine.
"""

import argparse
import ctypes
import os
import shlex
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from bench_quality import kernel_seconds
from contest import print_header, print_row

from recon.cpu import build, compilers, library
from recon.data import load_scene
from recon.field.protocol import Job
from recon.training.models import make_learner
from recon.training.settings import Settings, load_settings

Libraries = dict[str, ctypes.CDLL]


def libraries_of(compiler: list[str]) -> Libraries:
    sources = sorted(library.SOURCES.glob("*.cpp"))
    with mock.patch.dict(os.environ, CXX=shlex.join(compiler)):
        print(f"- {compilers.compiler_version()}")
        paths = build.build(sources)
    return {source.stem: ctypes.CDLL(str(path)) for source, path in zip(sources, paths, strict=True)}


def step_seconds(settings: Settings, builds: list[Libraries], steps: int) -> list[dict[str, float]]:
    """The mean of each kernel, of all else and of the total, for each build."""
    scene = replace(load_scene(settings.scene), test=[])
    scene.preload()
    learner = make_learner(settings, Job(scene, steps=steps))
    seconds, turns, outside = [Counter(), Counter()], [0, 0], 0.0
    for step in range(steps):
        turn = step.bit_count() % 2  # has no period for work of every nth step to fall in with
        with mock.patch.object(library, "library", builds[turn].get), kernel_seconds() as kernels:
            start = time.perf_counter()
            learner.step(step, step / steps)
            outside += time.perf_counter() - start - kernels.total()
        seconds[turn].update(kernels)
        turns[turn] += 1
    columns = [
        {name: taken[name] / count for name, _ in seconds[0].most_common()} | {"all else": outside / steps}
        for taken, count in zip(seconds, turns, strict=True)
    ]
    return [column | {"total": sum(column.values())} for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--downscale", type=float)
    parser.add_argument("--kernels", action="store_true", help="also give a row for each kernel")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that has other work")
    args = parser.parse_args()
    if args.cpu_time:
        time.perf_counter = time.process_time
    builds = [libraries_of(compiler) for compiler in (compilers.compiler(), compilers.packaged_compiler())]
    print()
    print_header("ms a step", "default", "packaged", "ratio")
    for model in ("points", "voxel"):
        choices = {"model": model, "scene.path": args.scene, "scene.downscale": args.downscale}
        default, packaged = step_seconds(load_settings(None, choices), builds, args.steps)
        for name in default if args.kernels else ["total"]:
            cells = 1000 * default[name], 1000 * packaged[name], packaged[name] / default[name]
            print_row(f"`{model}`, {name}", *(f"{cell:.2f}" for cell in cells))


if __name__ == "__main__":
    main()
