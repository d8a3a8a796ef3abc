"""Times full-size training steps of the point field, stage by stage, from a splat PLY of the scene.

All three bands of spherical harmonics are on, and the number of Gaussians stays as the file has it.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

from bench_quality import kernel_seconds

from recon import cpu
from recon.data import load_scene
from recon.data.settings import SceneSettings
from recon.field.protocol import Job
from recon.points import PointLearner, PointSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("splats", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    scene = replace(load_scene(SceneSettings(path=args.scene, downscale=1, points=args.splats)), test=[])
    cpu.prepare()
    scene.preload()
    learner = PointLearner(PointSettings(), Job(scene, steps=args.steps))
    learner.step(0, 0.99)
    with kernel_seconds() as seconds:
        start = time.perf_counter()
        for step in range(1, args.steps + 1):
            learner.step(step, 0.99)
        total = time.perf_counter() - start
    camera = scene.train[0].camera
    print(f"{learner.field.primitives:,} Gaussians at {camera.width} × {camera.height}, in ms a step:")
    for name, value in [*seconds.most_common(), ("all else", total - seconds.total()), ("total", total)]:
        print(f"| {name} | {1000 * value / args.steps:.1f} |")


if __name__ == "__main__":
    main()
