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
from recon.training.settings import load_settings


def libraries_of(compiler: list[str]) -> dict[str, ctypes.CDLL]:
    sources = sorted(library.SOURCES.glob("*.cpp"))
    with mock.patch.dict(os.environ, CXX=shlex.join(compiler)):
        print(f"- {compilers.compiler_version()}")
        paths = build.build(sources)
    return {source.stem: ctypes.CDLL(str(path)) for source, path in zip(sources, paths, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["points", "voxel"])
    parser.add_argument("scene", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--downscale", type=float)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that has other work")
    args = parser.parse_args()
    if args.cpu_time:
        time.perf_counter = time.process_time
    builds = [libraries_of(compiler) for compiler in (compilers.compiler(), compilers.packaged_compiler())]
    choices = {"model": args.model, "scene.path": args.scene, "scene.downscale": args.downscale}
    settings = load_settings(None, choices)
    scene = replace(load_scene(settings.scene), test=[])
    scene.preload()
    learner = make_learner(settings, Job(scene, steps=args.steps))
    seconds, steps, outside = [Counter(), Counter()], [0, 0], 0.0
    for step in range(args.steps):
        turn = step.bit_count() % 2  # has no period for work of every nth step to fall in with
        with mock.patch.object(library, "library", builds[turn].get), kernel_seconds() as kernels:
            start = time.perf_counter()
            learner.step(step, step / args.steps)
            outside += time.perf_counter() - start - kernels.total()
        seconds[turn].update(kernels)
        steps[turn] += 1
    columns = [
        {name: taken[name] / count for name, _ in seconds[0].most_common()}
        | {"all else": outside / args.steps}
        for taken, count in zip(seconds, steps, strict=True)
    ]
    default, packaged = (column | {"total": sum(column.values())} for column in columns)
    print()
    print_header("ms a step", "default", "packaged", "ratio")
    for name, first in default.items():
        print_row(
            name, *(f"{value:.2f}" for value in (1000 * first, 1000 * packaged[name], packaged[name] / first))
        )


if __name__ == "__main__":
    main()
