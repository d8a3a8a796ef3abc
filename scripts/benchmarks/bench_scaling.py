"""Measures how time, memory and network traffic grow with views, points and processes.

Each case trains a generated scene in a process of its own, on the CPU.
"""

import argparse
import io
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recon import cpu
from recon.demo.scene import write_demo_scene
from recon.training.loop import TrainingState, train
from recon.training.settings import load_settings

TRACED_VIEWS, TRACED_SIZE = 50, 96
GIGABITS = (1, 10, 100)
PROCESSES = multiprocessing.get_context("forkserver")  # so that PyTorch is imported once, not for every case

Row = Sequence[object]


def measure(values: dict[str, Any], rank: int, processes: int | None) -> None:
    """A child process: trains once, and leaves what that cost in the run folder."""
    if processes is not None:
        torch.set_num_threads(1)
    if processes is not None and processes > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", f"file://{values['output']}.store", rank=rank, world_size=processes)
    marks: list[tuple[float, float]] = []

    def note(state: TrainingState) -> None:
        marks.append((time.perf_counter(), state.seconds))

    start = time.perf_counter()
    with redirect_stderr(io.StringIO()):  # no progress bar
        run = train(load_settings(None, values), callback=note)
    if rank > 0:
        return
    (wall, setup), (_, end) = marks[0], marks[-1]
    figures = {
        "load": wall - start - setup,
        "setup": setup,
        "step_ms": 1000 * (end - setup) / (len(marks) - 1),
    }
    events = EventAccumulator(str(run.folder / "tensorboard"), {"scalars": 0}).Reload()
    if "run/sent_mb_a_step" in events.Tags()["scalars"]:
        sent = events.Scalars("run/sent_mb_a_step")
        steps = [after - before for before, after in pairwise([0, *(event.step for event in sent)])]
        figures["sent_mb"] = float(np.average([event.value for event in sent], weights=steps))
    (run.folder / "costs.json").write_text(json.dumps(figures | (run.metrics or {})))


class Bench:
    def __init__(self, work: Path, scale: float) -> None:
        self._work, self._scale, self._numbers = work, scale, count()
        self._traced = work / "traced"
        write_demo_scene(self._traced, size=TRACED_SIZE, train_views=TRACED_VIEWS, test_views=4)
        self._size = self._scaled(400)
        for path in self._traced.glob("*/*.png"):
            (work / "large" / path.parent.name).mkdir(parents=True, exist_ok=True)
            large = Image.open(path).resize((self._size, self._size), Image.Resampling.BICUBIC)
            large.save(work / "large" / path.relative_to(self._traced), compress_level=1)

    def views(self) -> Iterator[Row]:
        yield "model", "views", "photo cache", "loading s", "set-up s", "ms a step", "peak MB"
        usual = self._scaled(100)
        for model in ("points", "voxel"):
            for views, cache_mb in ((usual, 4096), (10 * usual, 4096), (10 * usual, self._scaled(64))):
                result = self._train(
                    self._case(model, views, self._scaled(20_000)) | {"scene.cache_mb": cache_mb}
                )
                yield model, f"{views:,}", f"{cache_mb} MB", *_costs(result)

    def points(self) -> Iterator[Row]:
        yield "points", "loading s", "set-up s", "ms a step", "peak MB"
        for points in (self._scaled(100_000), self._scaled(1_000_000)):
            result = self._train(self._case("points", TRACED_VIEWS, points) | {"train.steps": 25})
            yield f"{result['primitives']:,}", *_costs(result)

    def ranks(self) -> Iterator[Row]:
        """A network's speed-up is N × compute / (compute + bytes / bandwidth), with one process's compute."""
        networks = (f"at {speed} Gbit/s" for speed in GIGABITS)
        yield (
            "model",
            "Gaussians or voxels",
            "processes",
            "ms a step",
            "MB sent a step",
            "break-even Gbit/s",
            *networks,
        )
        for model in ("points", "voxel"):
            case = self._case(model, TRACED_VIEWS, self._scaled(100_000))
            case |= {"train.steps": 40} if model == "points" else {}
            results = {size: self._train(case, size) for size in (1, 2, 4)}
            compute = results[1]["step_ms"]
            for size, result in results.items():
                sent = result.get("sent_mb", 0.0)
                step = f"{result['step_ms']:.1f}" if size <= (os.cpu_count() or 1) else "too few cores"
                gains = (f"{size * compute / (compute + 8 * sent / speed):.1f} ×" for speed in GIGABITS)
                traffic = f"{sent:.2f}", f"{8 * sent / compute:.2f}"
                yield model, f"{result['primitives']:,}", size, step, *traffic, *gains

    def batches(self) -> Iterator[Row]:
        """N processes learn what one does with N batches a step, so this needs no network and no clock."""
        yield "model", "N", "PSNR with N batches a step", "PSNR with N times the steps"
        steps = self._scaled(150)
        for model, budget in (("points", {"points.max_points": 5000}), ("voxel", {"voxel.resolution": 48})):
            case = {"model": model, "scene.path": str(self._traced), "train.steps": steps} | budget
            for n in (1, 2, 4, 8):
                wider = self._train(case | {"train.batches_per_step": n})
                longer = wider if n == 1 else self._train(case | {"train.steps": n * steps})
                yield model, n, f"{wider['psnr']:.2f}", f"{longer['psnr']:.2f}"

    def _scaled(self, number: int) -> int:
        return max(2, round(number * self._scale))

    def _case(self, model: str, views: int, points: int) -> dict[str, Any]:
        """The traced photos, enlarged and repeated under new names, with random points all over the table."""
        folder = self._work / f"scene-{next(self._numbers)}"
        folder.mkdir()
        for split, number in (("train", views), ("test", 1)):
            document = json.loads((self._traced / f"transforms_{split}.json").read_text())
            frames = [document["frames"][index % len(document["frames"])] for index in range(number)]
            for index, frame in enumerate(frames):
                (folder / f"{split}{index}.png").hardlink_to(
                    self._work / "large" / f"{frame['file_path']}.png"
                )
            document["frames"] = [
                frame | {"file_path": f"{split}{index}"} for index, frame in enumerate(frames)
            ]
            (folder / f"transforms_{split}.json").write_text(json.dumps(document))
        case = {"model": model, "scene.path": str(folder)}
        if model == "voxel":
            return case | {
                "train.steps": max(10, self._scaled(150)),
                "voxel.resolution": max(16, self._scaled(96)),
            }
        positions = np.random.default_rng(0).uniform([-0.8, -0.8, 0], [0.8, 0.8, 0.8], (points, 3))
        properties = "".join(f"property float {axis}\n" for axis in "xyz")
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {points}\n{properties}end_header\n"
        (folder / "start.ply").write_bytes(header.encode() + positions.astype("<f4").tobytes())
        start = {"scene.points": str(folder / "start.ply"), "points.max_points": 3 * points}
        return case | start | {"train.steps": max(10, self._scaled(90)), "points.coarse_to_fine": False}

    def _train(self, values: dict[str, Any], processes: int | None = None) -> dict[str, Any]:
        """On all cores, or else on that many processes of one thread."""
        values = values | {"output": str(self._work / f"run-{next(self._numbers)}"), "train.device": "cpu"}
        ranks = [
            PROCESSES.Process(target=measure, args=(values, rank, processes), daemon=True)
            for rank in range(processes or 1)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            if process.exitcode != 0:
                sys.exit(f"Training failed with {values}")
        costs = json.loads(Path(values["output"], "costs.json").read_text())
        shutil.rmtree(values["output"])
        return costs


def _costs(result: dict[str, Any]) -> list[str]:
    times = [f"{result['load']:.2f}", f"{result['setup']:.2f}", f"{result['step_ms']:.1f}"]
    return [*times, f"{result['peak_memory_mb']:,.0f}"]


def markdown(rows: list[Row]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def main() -> None:
    tables = ["views", "points", "ranks", "batches"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables[:3])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    args = parser.parse_args()
    PROCESSES.set_forkserver_preload(["recon.training.loop", "recon.demo.scene", EventAccumulator.__module__])
    cpu.prepare()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(Path(work), args.scale)
        for name in args.tables:
            print(markdown(list(getattr(bench, name)())), flush=True)


if __name__ == "__main__":
    main()
