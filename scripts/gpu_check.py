"""Checks recon on a real GPU, and writes one report. It downloads nothing.

It holds every kernel to the reference, runs the optimizer benchmark, trains both fields on the demo scene
or on --scene, times a step of each by stage at a size that fills a card, and times the rasterizer, beside
gsplat's if that is installed. The exit status is 1 if any part fails.
"""

import argparse
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import torch
from benchmarks import bench_optim
from benchmarks.step_profile import profile
from torch import Tensor

from recon.cuda.recording import replays_work
from recon.data.camera import Camera
from recon.demo.scene import DEFAULT_SIZE, write_demo_scene
from recon.kernels import backend_for, use_backend
from recon.kernels.checks import CHECKS, run_check
from recon.kernels.workspace import Workspace
from recon.points import Gaussians, PointField
from recon.points.blending import blend
from recon.points.lens import NEAR
from recon.points.projector import Projection
from recon.training.loop import train
from recon.training.metrics import psnr
from recon.training.run import Run
from recon.training.settings import load_settings
from recon.voxel import VoxelField

MODELS = {"points": PointField, "voxel": VoxelField}
LEAST_AGREEMENT = 45.0  # dB between two renders of one field


class CheckFailed(Exception):
    pass


@dataclass(frozen=True)
class Scale:
    scene: dict[str, int]
    benchmark: dict[str, int]
    training: dict[str, float]
    least_psnr: float  # far below what a working run reaches
    widths: tuple[int, ...]  # of the timed images
    repeats: int
    large: dict[str, dict[str, int]]  # by model: the settings of the step that is timed by stage
    large_image: tuple[int, int]
    growing_steps: int


FULL = Scale(
    scene={"size": DEFAULT_SIZE},
    benchmark={},
    training={},
    least_psnr=18.0,
    widths=(800, 1600),
    repeats=48,
    large={"points": {"points.max_points": 10**6}, "voxel": {"voxel.resolution": 256}},
    large_image=(1297, 840),
    growing_steps=2000,
)
REHEARSAL = Scale(
    scene={"size": 16, "train_views": 6, "test_views": 1},
    benchmark={"side": 4, "points": 50, "repeats": 1},
    training={"train.steps": 4},
    least_psnr=3.0,
    widths=(24,),
    repeats=1,
    large={"points": {"points.max_points": 200}, "voxel": {"voxel.resolution": 16}},
    large_image=(26, 17),
    growing_steps=8,
)


@dataclass
class Checker:
    """Each part returns lines of the report."""

    device: torch.device
    scale: Scale
    folder: Path
    given_scene: Path | None
    runs: dict[str, Run] = field(default_factory=dict)

    def kernels(self) -> list[str]:
        backend = "cuda" if self.device.type == "cuda" else "cpu"
        outcomes = {check.name: run_check(check, backend, self.device) for check in CHECKS}
        lines = [
            f"- {name}: {problem or f'error {error:.0e}'}" for name, (error, problem) in outcomes.items()
        ]
        replays = backend == "cpu" or replays_work(self.device)
        lines += [] if replays else ["- a replayed graph differs from plain launches"]
        if not replays or any(outcome.problem for outcome in outcomes.values()):
            raise CheckFailed("\n".join(lines))
        return lines

    def optimizers(self) -> list[str]:
        return [bench_optim.as_markdown(bench_optim.benchmark(self.device, **self.scale.benchmark))]

    def _scene_to_train_on(self) -> Path:
        if backend_for(torch.zeros(1, device=self.device)) == "reference":
            raise CheckFailed("Not run, since the kernels are not in use.")
        scene = self.given_scene or self.folder / "scene"
        if not scene.exists():
            write_demo_scene(scene, **self.scale.scene)
        return scene

    def stages(self, model: str) -> list[str]:
        scene, scale = self._scene_to_train_on(), self.scale
        choices = {"model": model, **scale.large[model]}
        return profile(scene, choices, scale.large_image, self.device, scale.growing_steps, scale.repeats)

    def training(self, model: str) -> list[str]:
        times: list[float] = []
        choices = {"model": model, "scene.path": self._scene_to_train_on(), "output": self.folder / model}
        settings = load_settings(None, choices | {"train.device": str(self.device), **self.scale.training})
        run = self.runs[model] = train(settings, callback=lambda state: times.append(state.seconds))
        steps = [1e3 * (end - start) for start, end in pairwise(times)]
        score, agreement = run.metrics["psnr"], self._agreement(run)
        lines = [
            f"- {len(times):,} steps in {times[-1]:.1f} s, ending with {run.field.primitives:,} primitives",
            f"- median step: {statistics.median(steps):.2f} ms; "
            f"in the last tenth: {statistics.median(steps[-len(steps) // 10 :]):.2f} ms",
            f"- test PSNR: {score:.2f} dB (at least {self.scale.least_psnr:g})",
            f"- against the reference's render: {agreement:.1f} dB (at least {LEAST_AGREEMENT:g})",
        ]
        if reserved := run.metrics["peak_reserved_mb"]:
            lines += [f"- peak so far: {run.metrics['peak_memory_mb']:,.0f} MB, and {reserved:,.0f} reserved"]
        if not (score >= self.scale.least_psnr and agreement >= LEAST_AGREEMENT):
            raise CheckFailed("\n".join(lines))
        return lines

    def _agreement(self, run: Run) -> float:
        """A trained field has crowded tiles and long rays, which the self-checks are too small for."""
        camera = next(iter(run.test_cameras.values()))
        side = min(camera.width, camera.height, 96)
        camera = camera.cropped((camera.width - side) // 2, (camera.height - side) // 2, side, side)
        found = run.field.render(camera, run.background).color
        with use_backend("reference"):
            return psnr(found, run.field.render(camera, run.background).color)

    def rasterizers(self) -> list[str]:
        if "points" not in self.runs:
            raise CheckFailed("Not run, since there is no trained cloud.")
        run = self.runs["points"]
        assert isinstance(run.field, PointField)
        gaussians, passes = run.field.gaussians, {"recon": our_pass}
        lines = [f"Forward and backward, on the {len(gaussians):,} trained points.", ""]
        if find_spec("gsplat"):
            passes["gsplat"] = gsplat_pass
        else:
            lines += ["gsplat is not installed.", ""]
        lines += ["| rasterizer | pixels across | ms | dB against recon's |", "| --- | ---: | ---: | ---: |"]
        for width in self.scale.widths:
            camera = next(iter(run.test_cameras.values()))
            camera = camera.resized(width, round(width * camera.height / camera.width))
            d_image = torch.randn(3, camera.height, width, device=self.device)
            steps = {name: make(gaussians, camera, d_image) for name, make in passes.items()}
            images = {name: step().permute(1, 2, 0).clone() for name, step in steps.items()}
            cases = {name: bench_optim.Case(step, 0) for name, step in steps.items()}
            for name, seconds in bench_optim.medians(cases, self.device, self.scale.repeats).items():
                agreement = "" if name == "recon" else f"{psnr(images[name], images['recon']):.1f}"
                lines.append(f"| {name} | {width} | {1e3 * seconds:.2f} | {agreement} |")
        return lines


def our_pass(gaussians: Gaussians, camera: Camera, d_image: Tensor) -> Callable[[], Tensor]:
    """As training runs it, over black."""
    workspace, gradients = Workspace(d_image.device), gaussians.map(torch.zeros_like)

    def step() -> Tensor:
        projection = Projection(gaussians, camera, workspace)
        blending = blend(projection.splats, (camera.width, camera.height), (0.0, 0.0, 0.0), workspace)
        projection.backward(*blending.backward(d_image), gradients)
        return blending.image

    return step


def gsplat_pass(gaussians: Gaussians, camera: Camera, d_image: Tensor) -> Callable[[], Tensor]:
    """gsplat takes activated values, and harmonics as (N, 16, 3). Making them is left out of its time."""
    from gsplat import rasterization

    inputs = {
        "means": gaussians.means,
        "quats": gaussians.quaternions,
        "scales": gaussians.log_scales.exp(),
        "opacities": gaussians.opacity_logits[:, 0].sigmoid(),
        "colors": torch.cat([gaussians.sh_dc[:, None], gaussians.sh_rest.mT], 1),
    }
    leaves = {name: tensor.detach().contiguous().requires_grad_() for name, tensor in inputs.items()}
    view = d_image.new_tensor(camera.camera_from_world)[None]
    intrinsics = d_image.new_tensor([[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]])
    d_colors = d_image.permute(1, 2, 0)[None].contiguous()

    def step() -> Tensor:
        colors, _, _ = rasterization(
            **leaves,
            viewmats=view,
            Ks=intrinsics,
            width=camera.width,
            height=camera.height,
            near_plane=NEAR,
            sh_degree=3,
            packed=False,
        )
        torch.autograd.grad(colors, list(leaves.values()), d_colors)
        return colors.detach()[0].permute(2, 0, 1)

    return step


def check(device: torch.device, scale: Scale, scene: Path | None, report: Path) -> bool:
    """The report is written after each part, so that a crash leaves what came before it."""
    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else "a rehearsal on the CPU, not a GPU"
    )
    lines, passed = (
        [f"# GPU check: {name}", "", f"torch {torch.__version__}, CUDA {torch.version.cuda}"],
        True,
    )
    lines += ["", f"Scene: {scene or 'the demo'}"]
    report.write_text("\n".join(lines), encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(device, scale, Path(folder), scene)
        parts: dict[str, Callable[[], list[str]]] = {
            "Kernels against the reference": checker.kernels,
            "Optimizers": checker.optimizers,
            **{f"Training: {model}": partial(checker.training, model) for model in MODELS},
            **{f"A large step: {model}": partial(checker.stages, model) for model in MODELS},
            "Rasterizers": checker.rasterizers,
        }
        for title, part in parts.items():
            print(title, flush=True)
            start, verdict = time.perf_counter(), "FAILED"
            try:
                body, verdict = part(), "ok"
            except CheckFailed as failure:
                body = [str(failure)]
            except Exception:  # the other parts may still tell something
                body = ["```", traceback.format_exc(), "```"]
            passed &= verdict == "ok"
            lines += ["", f"## {title}: {verdict} ({time.perf_counter() - start:.0f} s)", "", *body]
            report.write_text("\n".join([*lines, ""]), encoding="utf-8")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default="gpu-report.md", help="default: %(default)s")
    parser.add_argument("--rehearse", action="store_true", help="run every part, tiny, on the CPU")
    parser.add_argument("--scene", type=Path, help="a real scene to train on, instead of the demo's")
    parser.add_argument("--seconds", type=float, default=20, help="of each training; default: %(default)s")
    args = parser.parse_args()
    if args.scene and not args.scene.exists():
        parser.error(f"there is no scene {args.scene}")
    if not args.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; `recon doctor` says why. --rehearse needs none.")
    if not args.report.parent.is_dir() or args.report.is_dir():
        parser.error("--report must name a file in a folder that exists")
    timed = replace(FULL, training={"train.max_minutes": args.seconds / 60})
    device, scale = (torch.device("cpu"), REHEARSAL) if args.rehearse else (torch.device("cuda", 0), timed)
    passed = check(device, scale, args.scene, args.report)
    print(f"{'Passed' if passed else 'FAILED'}. The report is {args.report}")
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
