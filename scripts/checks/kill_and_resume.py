"""Kills training with SIGKILL at random moments, resumes it each time, and compares it with an unbroken run.

Checkpoints are written almost constantly, so that many kills land in the middle of one. Every fifth kill
comes while the process is still starting up. It fails unless the two runs end with the same bits.
"""

import argparse
import multiprocessing
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from recon import cli
from recon.demo.scene import write_demo_scene
from recon.training.checkpoint import checkpoint_paths
from recon.training.run import load_run

SMALL = {"points": ["points.max_points=4000"], "voxel": ["voxel.resolution=96", "voxel.max_voxels=20000"]}
PATIENCE_SECONDS = 600
PROCESSES = multiprocessing.get_context("forkserver")  # so that PyTorch is imported once, not at every kill


def newest_step(folder: Path) -> int:
    return max(checkpoint_paths(folder), default=0)


def identical(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(identical(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(identical, first, second))
    return first == second


def train(arguments: list[str], log: Path) -> None:
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which every kill would leak
    with log.open("w", buffering=1) as sys.stderr:
        status = cli.main(["train", *arguments])
    sys.stderr = sys.__stderr__
    sys.exit(status)


@contextmanager
def training(arguments: list[str], log: Path) -> Iterator[BaseProcess]:
    """A process that gets SIGKILL at the end of the block."""
    log.write_text("")
    process = PROCESSES.Process(target=train, args=(arguments, log))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run_to_end(arguments: list[str], folder: Path) -> dict[str, Any]:
    log = folder.with_suffix(".log")
    with training(arguments, log) as process:
        process.join(PATIENCE_SECONDS)
    if process.exitcode != 0:
        sys.exit(f"Training failed:\n{log.read_text()}")
    return torch.load(checkpoint_paths(folder)[newest_step(folder)], weights_only=True)["learner"]


def kill_after(arguments: list[str], folder: Path, step: int, delay: float) -> None:
    """Kills the process `delay` seconds after the folder has a checkpoint of `step` or later."""
    log, deadline = folder.with_suffix(".log"), time.monotonic() + PATIENCE_SECONDS
    with training(arguments, log) as process:
        while newest_step(folder) < step and process.is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)
        time.sleep(delay)
    if process.exitcode != -signal.SIGKILL or newest_step(folder) < step or "damaged" in log.read_text():
        sys.exit(f"The run ended by itself, stalled or met a damaged checkpoint:\n{log.read_text()}")


def trial(model: str, scene: Path, work: Path, steps: int, kills: int, dice: random.Random) -> None:
    settings = [
        f"model={model}",
        f"scene.path={scene}",
        f"train.steps={steps}",
        "train.device=cpu",
        *SMALL[model],
    ]
    unbroken, broken = work / f"{model}-unbroken", work / f"{model}-broken"
    expected = run_to_end(["--set", *settings, f"output={unbroken}"], unbroken)

    command = ["--set", *settings, f"output={broken}", "train.checkpoint_seconds=0.001", "--resume"]
    torn = 0
    for number, target in enumerate(sorted(dice.sample(range(1, steps * 4 // 5), kills)), 1):
        before = newest_step(broken)
        if number % 5 == 0:
            kill_after(command, broken, 0, dice.uniform(0, 0.15))
        else:
            kill_after(command, broken, max(target, before + 1), dice.uniform(0, 0.05))
        mid_write = any(broken.glob("checkpoints/.partial-*")) and newest_step(broken) > before
        torn += mid_write
        saved = load_run(checkpoint_paths(broken)[newest_step(broken)], "cpu")
        if saved.step < before or (broken / "metrics.json").exists():
            sys.exit(f"Kill {number} lost a checkpoint, or left metrics.json behind.")
        print(f"{model}: kill {number:2} left step {saved.step}{', in the middle of a write' * mid_write}")

    if not identical(run_to_end(command, broken), expected):
        sys.exit(f"{model}: the resumed run differs from the unbroken one.")
    print(f"{model}: {kills} kills, {torn} of them during a write; the result equals the unbroken run's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SMALL, default=list(SMALL))
    parser.add_argument("--kills", type=int, default=20, help="for each model")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    PROCESSES.set_forkserver_preload(["recon.cli.train", "recon.demo.scene"])
    print(f"seed {args.seed}")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_demo_scene(work / "scene", size=48, train_views=16, test_views=2)
        for model in args.models:
            trial(model, work / "scene", work, args.steps, args.kills, random.Random(args.seed))


if __name__ == "__main__":
    main()
