"""Trains real scenes with default settings, and reports quality against time, time by stage and peak memory.

Each case is MODEL:SCENE:MINUTES[:DOWNSCALE] and runs in a process of its own. Scenes are folders in
RECON_SCENES. Results gather in --output, so the table and the plot cover earlier calls too. The clock stops
while the curve's test views are rendered.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from contest import parse_overrides

from recon import cpu
from recon.training.loop import TrainingState, train
from recon.training.metrics import psnr
from recon.training.settings import load_settings

CURVE_AT = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


@contextmanager
def kernel_seconds() -> Iterator[Counter[str]]:
    """Adds up the time in each CPU kernel."""
    seconds: Counter[str] = Counter()
    run = cpu.run

    def timed(source: str, kernel: str, arguments: Any) -> None:
        start = time.perf_counter()
        run(source, kernel, arguments)
        seconds[kernel] += time.perf_counter() - start

    cpu.run = timed
    try:
        yield seconds
    finally:
        cpu.run = run


def run_case(case: str, changes: list[str], output: Path, with_curve: bool) -> None:
    model, scene, minutes, *downscale = case.split(":")
    case = " ".join([case, *changes])
    folder = output / re.sub(r"[^\w.=]", "-", case)
    shutil.rmtree(folder, ignore_errors=True)
    overrides = {"model": model, "scene.path": Path(os.environ["RECON_SCENES"], scene), "output": folder}
    overrides |= {"train.max_minutes": minutes, "scene.downscale": downscale[0] if downscale else None}
    overrides |= parse_overrides(changes)
    settings = load_settings(overrides=overrides)
    background = settings.scene.background_color
    pending, curve, renders, stages = list(CURVE_AT if with_curve else ()), [], [], {}

    def watch(state: TrainingState) -> None:
        if state.progress == 1:
            stages.update(seconds)
        elif pending and state.progress >= pending[0]:
            del pending[0]
            with state.paused():
                before, values = seconds.copy(), []
                renders.clear()
                for view in state.scene.test:
                    start = time.perf_counter()
                    color = state.field.render(view.camera, background).color.cpu()
                    renders.append(time.perf_counter() - start)
                    values.append(float(psnr(color, view.photo().composite(background))))
                curve.append((state.seconds, statistics.mean(values)))
                seconds.subtract(seconds - before)

    with kernel_seconds() as seconds:
        train(settings, callback=watch)
    result = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
    result |= {"case": case, "curve": [*curve, (result["train_seconds"], result["psnr"])], "stages": stages}
    result["render_seconds"] = statistics.median(renders) if renders else None
    (folder / "benchmark.json").write_text(json.dumps(result), encoding="utf-8")


def print_results(results: list[dict[str, Any]]) -> None:
    print("| case | PSNR | SSIM | seconds | steps | Gaussians or voxels | peak MB | s a render | back end |")
    print("| --- " * 9 + "|")
    for r in results:
        render = f"{r['render_seconds']:.2f}" if r["render_seconds"] else ""
        print(
            f"| `{r['case']}` | {r['psnr']:.2f} | {r['ssim']:.3f} | "
            f"{r['train_seconds']:.0f} | {r['steps']:,} "
            f"| {r['primitives']:,} | {r['peak_memory_mb']:,.0f} | {render} | {r['backend']} |"
        )
    print("\nShare of the training time:")
    for r in results:
        stages = Counter({**r["stages"], "all else": r["train_seconds"] - sum(r["stages"].values())})
        shares = (f"{name} {value / r['train_seconds']:.0%}" for name, value in stages.most_common(9))
        print(f"- `{r['case']}`: {', '.join(shares)}")


def plot(results: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    results = [result for result in results if len(result["curve"]) > 1]
    scenes = sorted({result["case"].split(":")[1] for result in results})
    figure = Figure(figsize=(4.6 * len(scenes), 3.6), layout="constrained")
    for scene, axes in zip(scenes, figure.subplots(1, len(scenes), squeeze=False)[0], strict=True):
        for result in results:
            model, name, minutes = result["case"].split(":")[:3]
            if name == scene:
                axes.plot(*zip(*result["curve"], strict=True), marker="o", label=f"{model}, {minutes} min")
        axes.set(title=scene, xlabel="training seconds", ylabel="test PSNR (dB)", xscale="log")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="MODEL:SCENE:MINUTES[:DOWNSCALE]")
    parser.add_argument("--output", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="overrides a setting")
    parser.add_argument("--no-curve", action="store_true", help="measure quality only at the end")
    parser.add_argument("--plot", type=Path, help="where to write the quality-against-time plot")
    args = parser.parse_args()
    if args.cases and "RECON_SCENES" not in os.environ:
        parser.error("set RECON_SCENES to the folder that holds the scenes")
    for case in args.cases:
        process = multiprocessing.get_context("spawn").Process(
            target=run_case, args=(case, args.set, args.output, not args.no_curve)
        )
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{case} failed")
    results = [
        json.loads(path.read_text(encoding="utf-8")) for path in sorted(args.output.glob("*/benchmark.json"))
    ]
    print_results(results)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
