"""Runs several contenders on the same trials, in turns, so that a change in the machine's speed meets all."""

import multiprocessing
import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from validation import Score, train_and_score

HERE = Path(__file__).parents[2]


@dataclass(frozen=True)
class Contender:
    name: str
    checkout: Path = HERE
    overrides: dict[str, Any] = field(default_factory=dict)
    first_steps: int | None = None  # of a finished run that it resumes


def contest(
    contenders: Sequence[Contender],
    trials: dict[str, dict[str, Any]],
    seeds: int,
    side_by_side: bool,
    test_views: bool = False,
    sheets: Path | None = None,
) -> Iterator[tuple[str, list[list[Score]]]]:
    """Yields each trial's name with its scores, by contender and then by seed.

    Runs `side_by_side` have a core each. That suits a fixed number of steps, and spoils their times.
    This checkout's contact sheets go into the folder `sheets`. They are drawn by its own camera paths.
    """
    with ExitStack() as stack:
        workers = {
            checkout: stack.enter_context(worker_in(checkout, side_by_side))
            for checkout in {contender.checkout for contender in contenders}
        }
        pending = {}
        for trial, settings in trials.items():
            pending[trial] = futures = [[] for _ in contenders]
            for seed in range(seeds):
                turns = list(zip(contenders, futures, strict=True))
                for contender, own in turns[:: -1 if seed % 2 else 1]:
                    run = settings | contender.overrides | {"train.seed": seed}
                    worker = workers[contender.checkout]
                    name = f"{trial}-{run['model']}-{contender.name}-{seed}.jpg"
                    sheet = sheets / name if sheets and contender.checkout == HERE else None
                    own.append(worker.submit(train_and_score, run, test_views, contender.first_steps, sheet))
                    if not side_by_side:
                        own[-1].result()
            if not side_by_side:
                yield trial, _results(pending.pop(trial))
        for trial, futures in pending.items():
            yield trial, _results(futures)


def parse_overrides(pairs: list[str]) -> dict[str, Any]:
    return {key: yaml.safe_load(value) for key, _, value in (pair.partition("=") for pair in pairs)}


def mean_and_spread(values: Sequence[float]) -> str:
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: object) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def _results(futures: list[list[Any]]) -> list[list[Score]]:
    return [[future.result() for future in own] for own in futures]


def worker_in(checkout: Path, side_by_side: bool = False) -> ProcessPoolExecutor:
    """Its tasks import recon from that checkout."""
    processes = os.cpu_count() if side_by_side else 1
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(processes, context, _enter, (checkout.resolve(), side_by_side))


def _enter(checkout: Path, one_thread: bool) -> None:
    sys.path.insert(0, str(checkout))
    import torch

    import recon

    assert Path(recon.__file__).is_relative_to(checkout), f"recon came from {recon.__file__}"
    if one_thread:
        torch.set_num_threads(1)
