"""Measures how true both fields' shapes are, on test views. Fails if a target is missed.

  demo     from colour alone, against another checkout's train.geometry at equal time: the mesh's Chamfer
           distance, the share of pixels whose depth is off, and what train.geometry costs
  kitchen  what depth maps do to the depth error and, with 12 views, to PSNR; it is read from RECON_SCENES

  python scripts/benchmarks/bench_geometry.py demo runs/geometry --against ../release

Runs that the folder already holds are scored again, and not trained again.
"""

import argparse
import io
import json
import os
import sys
import time
from concurrent.futures import Executor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

from contest import HERE, print_header, print_row, worker_in

if TYPE_CHECKING:
    from recon import Scene

MOST_COST, MOST_OFF, MOST_METRES, FEW_VIEWS, LEAST_GAIN = 1.0, 0.02, 0.02, 12, 2.0


class Outcome(NamedTuple):
    psnr: float
    steps: int
    depth_error: float  # in the input's unit
    off: float


def train_in_worker(settings: dict[str, Any], by_cpu_time: bool, resolution: int | None) -> None:
    """Leaves the test views' depth in the run folder, as the worker's checkout renders it, and a mesh."""
    import torch

    from recon import load_run, load_settings, train
    from recon.cli import main as command

    folder = settings["output"]
    clock = SimpleNamespace(perf_counter=time.process_time) if by_cpu_time else time
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        if not (folder / "metrics.json").exists():
            with mock.patch("recon.training.clock.time", clock):
                train(load_settings(None, settings))
        if resolution and not (folder / "mesh.ply").exists():
            flags = ["--as", "mesh", "--resolution", str(resolution), "-o", str(folder / "mesh.ply")]
            assert command(["export", str(folder), *flags]) == 0
    run, views = load_run(folder), {}
    for name, camera in run.test_cameras.items():
        has_surface = hasattr(run.field, "render_surface")  # an old checkout has only the mean depth
        seen = run.field.render_surface(camera) if has_surface else run.field.render(camera, run.background)
        views[name] = seen.depth.cpu() / run.transform.scale, seen.alpha.cpu()
    torch.save(views, folder / "depth.pt")


def measured(
    worker: Executor, args: argparse.Namespace, name: str, settings: dict[str, Any], truth: "Scene"
) -> Outcome:
    import torch

    from recon.training.geometry_scores import depth_scores

    folder = args.folder / name
    settings = settings | {"output": folder, "train.max_minutes": args.seconds / 60}
    resolution = args.resolution if args.scene == "demo" else None
    worker.submit(train_in_worker, settings, args.cpu_time, resolution).result()
    views, scores = torch.load(folder / "depth.pt"), []
    for view in truth.test:
        assert view.depth is not None
        depth, alpha = views[view.name]
        known = torch.nn.functional.interpolate(
            view.depth().values[None, None], depth.shape, mode="nearest-exact"
        )
        scores.append(depth_scores(depth, alpha, known[0, 0] / truth.transform.scale))
    metrics = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
    error, off = fmean(score.median for score in scores), fmean(score.off for score in scores)
    return Outcome(metrics["psnr"], metrics["steps"], error, off)


def demo(args: argparse.Namespace, ours: Executor, theirs: Executor) -> dict[str, bool]:
    from recon import SceneSettings, load_scene
    from recon.demo.scene import CAMERA_DISTANCE, REFERENCE, write_demo_scene
    from recon.training.geometry_scores import Geometry, surface_scores

    if not ((scene := args.folder / "demo") / REFERENCE).exists():
        write_demo_scene(scene, depth=["test"], reference=True)
    truth, reference = load_scene(SceneSettings(path=scene)), Geometry.read(scene / REFERENCE)
    footprint, targets = CAMERA_DISTANCE / truth.test[0].camera.fx, {}
    geometry = {"train.geometry": True}
    runs = {"other": (theirs, geometry), "default": (ours, {}), "geometry": (ours, geometry)}
    print_header("field", "run", "steps", "PSNR", "depth off", "Chamfer, in pixels", "F-score")
    for model in args.models:
        found, chamfers = {}, {}
        for name, (worker, extra) in runs.items():
            settings = {"model": model, "scene.path": scene} | extra
            found[name] = one = measured(worker, args, f"demo-{model}-{name}", settings, truth)
            mesh = Geometry.read(args.folder / f"demo-{model}-{name}" / "mesh.ply")
            shape = surface_scores(mesh, reference, footprint)
            chamfers[name] = shape.chamfer / footprint
            cells = f"{one.psnr:.2f}", f"{one.off:.2%}", f"{chamfers[name]:.3f}", f"{shape.f_score:.3f}"
            print_row(model, name, one.steps, *cells)
        targets |= {
            f"{model}: a third less Chamfer distance": chamfers["geometry"] <= chamfers["other"] * 2 / 3,
            f"{model}: under a pixel": chamfers["geometry"] < 1,
            f"{model}: a cost under {MOST_COST} dB": found["default"].psnr - found["geometry"].psnr
            < MOST_COST,
            f"{model}: under {MOST_OFF:.0%} of the pixels off": found["default"].off < MOST_OFF,
        }
    return targets


def kitchen(args: argparse.Namespace, ours: Executor, _: Executor) -> dict[str, bool]:
    from recon import SceneSettings, load_scene

    scene = Path(os.environ["RECON_SCENES"], "kitchen")
    truth, targets = load_scene(SceneSettings(path=scene)), {}
    print_header("field", "views", "depth maps", "steps", "PSNR", "median depth error, in cm")
    for model in args.models:
        found = {}
        for views in (None, FEW_VIEWS):
            for with_depth in (False, True):
                settings = {"model": model, "scene.path": scene, "scene.downscale": args.downscale}
                settings |= {"scene.max_train_views": views} | (
                    {} if with_depth else {"scene.depth_kind": "unused"}
                )
                name = f"kitchen-{model}-{views or 'all'}-{'depth' if with_depth else 'colour'}"
                found[views, with_depth] = one = measured(ours, args, name, settings, truth)
                cells = one.steps, f"{one.psnr:.2f}", f"{100 * one.depth_error:.2f}"
                print_row(model, views or "all", "yes" if with_depth else "no", *cells)
        error, gain = (
            found[None, True].depth_error,
            found[FEW_VIEWS, True].psnr - found[FEW_VIEWS, False].psnr,
        )
        targets |= {
            f"{model}: half the depth error": error <= found[None, False].depth_error / 2,
            f"{model}: a median under {MOST_METRES} m": error < MOST_METRES,
            f"{model}: {LEAST_GAIN} dB with {FEW_VIEWS} views": gain >= LEAST_GAIN,
        }
    return targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", choices=["demo", "kitchen"])
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="which the demo needs")
    parser.add_argument("--models", nargs="+", choices=["points", "voxel"], default=["points", "voxel"])
    parser.add_argument("--seconds", type=float, default=60, help="a run (default: %(default)s)")
    parser.add_argument("--resolution", type=int, default=384, help="of the meshes (default: %(default)s)")
    parser.add_argument("--downscale", type=int, help="of kitchen's photos")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    args = parser.parse_args()
    if args.scene == "demo" and not (args.against and (args.against / "recon" / "__init__.py").is_file()):
        parser.error("the demo needs --against, a checkout of recon")
    if args.scene == "kitchen" and "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")
    with worker_in(HERE) as ours, worker_in(args.against or HERE) as theirs:
        targets = (demo if args.scene == "demo" else kitchen)(args, ours, theirs)
    for target, is_met in targets.items():
        print("met   " if is_met else "MISSED", target)
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
