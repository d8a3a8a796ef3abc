"""Trains a scene with gsplat's own DefaultStrategy through `recon.rasterization`. Needs gsplat 1.5.

The loop has the rates and the schedule of gsplat's example trainer, fitted to `--steps`, and recon's fused
L1 + SSIM in place of the CUDA extension that gsplat uses. Each optimizer trains from the same random points
and is scored on the test views. Then its steps and those of recon's trainer take turns, on those Gaussians at
the photos' size, and are timed in process CPU time on one thread.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median

import torch
from contest import print_header, print_row
from gsplat.strategy import DefaultStrategy
from torch import Tensor

import recon
from recon import cpu
from recon.data.scene import Points, Scene, View
from recon.field.protocol import Job
from recon.init.initializer import Initializer
from recon.init.random import random_points
from recon.kernels.workspace import Workspace
from recon.losses.photometric import make_target, photo_loss
from recon.optim import PerPointAdam, RatedStrategy
from recon.points import PointLearner, PointSettings
from recon.points.initial import initial_gaussians
from recon.points.shapes import camera_positions
from recon.training.metrics import psnr

WHITE = (1.0, 1.0, 1.0)
RATES = {"means": 1.6e-4, "scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "sh0": 2.5e-3, "shN": 1.25e-4}
OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "fused-adam": partial(torch.optim.Adam, fused=True),
    "per-point": PerPointAdam,
    "per-point-rated": PerPointAdam,  # under RatedStrategy
    "per-row": partial(PerPointAdam, per_row_steps=True),
    "per-row-rated": partial(PerPointAdam, per_row_steps=True),
}


class Loop:
    def __init__(self, scene: Scene, optimizer: str, steps: int, points: int) -> None:
        torch.manual_seed(0)
        generator, self.views, self.steps = torch.Generator().manual_seed(0), scene.train, steps
        seeds = random_points(scene.train, points, generator)
        first, _ = initial_gaussians(seeds, points, camera_positions(scene.train), Initializer(), generator)
        tensors = (first.means, first.log_scales, first.quaternions, first.opacity_logits[:, 0])
        tensors += (first.sh_dc[:, None], first.sh_rest.mT.contiguous())
        self.params = torch.nn.ParameterDict(list(zip(RATES, tensors, strict=True)))
        self.optimizers = {
            name: OPTIMIZERS[optimizer]([self.params[name]], lr=rate, eps=1e-15)
            for name, rate in RATES.items()
        }
        strategy = DefaultStrategy(refine_stop_iter=steps // 2)
        self.strategy = RatedStrategy(strategy) if optimizer.endswith("rated") else strategy
        self.strategy.check_sanity(self.params, self.optimizers)
        self.state = self.strategy.initialize_state(scene_scale=1.1)
        self.workspace = Workspace(torch.device("cpu"))

    def render(self, view: View, degree: int = 3) -> tuple[Tensor, dict]:
        camera, params = view.camera, self.params
        colors, _, meta = recon.rasterization(
            params["means"],
            params["quats"],
            params["scales"].exp(),
            params["opacities"].sigmoid(),
            torch.cat([params["sh0"], params["shN"]], 1),
            torch.tensor(camera.camera_from_world, dtype=torch.float32)[None],
            torch.tensor([[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]]),
            camera.width,
            camera.height,
            sh_degree=degree,
            packed=False,
            backgrounds=torch.tensor([WHITE]),
        )
        return colors[0], meta

    def step(self, step: int, degree: int) -> None:
        view = self.views[int(torch.randint(len(self.views), ()))]
        image, meta = self.render(view, degree)
        self.strategy.step_pre_backward(self.params, self.optimizers, self.state, step, meta)
        planes, target = image.permute(2, 0, 1), make_target(view.photo().pixels, 1, WHITE, self.workspace)
        planes.backward(photo_loss(planes.detach().contiguous(), target, 0.2, self.workspace)[1])
        for optimizer in self.optimizers.values():
            if isinstance(optimizer, PerPointAdam):
                optimizer.step(meta["radii"][0, :, 0] > 0)
            else:
                optimizer.step()
            optimizer.zero_grad()
        self.strategy.step_post_backward(self.params, self.optimizers, self.state, step, meta)

    def train(self) -> None:
        for step in range(self.steps):
            self.optimizers["means"].param_groups[0]["lr"] = (
                1.1 * RATES["means"] * 0.01 ** (step / self.steps)
            )
            self.step(step, min(30 * step // self.steps, 3))

    def points(self) -> Points:
        params = {name: param.detach().clone() for name, param in self.params.items()}
        splat = {"log_scales": params["scales"], "quaternions": params["quats"], "sh_dc": params["sh0"][:, 0]}
        splat |= {"opacity_logits": params["opacities"][:, None], "sh_rest": params["shN"].mT.contiguous()}
        return Points(params["means"], splat=splat)


def step_milliseconds(loop: Loop, scene: Scene, rounds: int = 12, steps: int = 6) -> list[float]:
    """The loop's median and the trainer's. The strategy gathers its statistics, but does not act."""
    learner = PointLearner(
        PointSettings(), Job(replace(scene, test=[], points=loop.points()), steps=loop.steps)
    )
    assert learner.field.primitives == len(loop.params["means"])
    loop.views = scene.train
    sides = (lambda step: loop.step(1, 3)), (lambda step: learner.step(step, 0.99))
    times: list[list[float]] = [[], []]
    for first in range(0, (rounds + 1) * steps, steps):
        for side, found in zip(sides, times, strict=True):
            start = time.process_time()
            for step in range(first, first + steps):
                side(step)
            found.append(1000 * (time.process_time() - start) / steps)
    return [median(found[1:]) for found in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=list(OPTIMIZERS))
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--points", type=int, default=20_000, help="at the start")
    parser.add_argument("--downscale", type=int, default=2)
    parser.add_argument("--timed-downscales", type=int, nargs="+", default=[1, 2, 4])
    args = parser.parse_args()
    torch.set_num_threads(1)
    cpu.prepare()
    scenes = {
        downscale: recon.load_scene(recon.SceneSettings(path=args.scene, downscale=downscale))
        for downscale in {args.downscale, *args.timed_downscales}
    }
    for scene in scenes.values():
        scene.preload()
    widths = [scenes[downscale].train[0].camera.width for downscale in args.timed_downscales]
    timed = (f"{width} wide: ms over the trainer's" for width in widths)
    print_header("optimizer", "test PSNR", "Gaussians", *timed)
    for name in args.optimizers:
        loop = Loop(scenes[args.downscale], name, args.steps, args.points)
        loop.train()
        with torch.no_grad():
            tests = scenes[args.downscale].test
            score = fmean(
                psnr(loop.render(view)[0].clamp(0, 1), view.photo().composite(WHITE)) for view in tests
            )
        times = (step_milliseconds(loop, scenes[downscale]) for downscale in args.timed_downscales)
        ratios = (f"{ours:.0f} / {trainers:.0f} = {ours / trainers:.2f}" for ours, trainers in times)
        print_row(f"`{name}`", f"{score:.2f}", f"{len(loop.params['means']):,}", *ratios)


if __name__ == "__main__":
    main()
