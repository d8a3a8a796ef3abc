"""The host's time for a steady step on a GPU, with no GPU: every call to the driver does nothing.

Kernels are emulated until the step is steady, so run it in the checkout:
`python -m scripts.benchmarks.bench_host`.
"""

import ctypes
import ctypes.util
import statistics
import sys
import time
from contextlib import ExitStack
from unittest import mock

import torch

from recon.cuda import driver
from tests.cuda.test_replay import MODELS, learner_of
from tests.emulator import emulate

TARGET_MS = 0.2
STEADY_STEPS, PROGRESS = (9, 10, 11, 12), 0.4


class IdleDriver:
    """Each call goes through ctypes to a C function that reads no argument, and returns 0."""

    _function = ctypes.CDLL(ctypes.util.find_library("m")).fegetround

    def __getattr__(self, name: str) -> object:
        return self._function


def milliseconds(model: str, replayed: bool) -> float:
    real = {"enqueue": driver.enqueue, "Graph": driver.Graph}
    idle = {
        "_library": IdleDriver,
        "_index_of": lambda _: 0,
        "_stream": lambda _: None,
        "_function": lambda *_: None,
    }
    with (
        emulate(),
        mock.patch("recon.learning.replay.replays_work", return_value=replayed),
        ExitStack() as stack,
    ):
        learner = learner_of(model, torch.device("cpu"))
        for step in range(STEADY_STEPS[0]):
            learner.step(step, PROGRESS)
        (learner.descent.replays if model == "points" else learner._replays).forget()
        torch.use_deterministic_algorithms(False)  # the emulator's way to poison new tensors
        for name, stand_in in (real | idle).items():
            stack.enter_context(mock.patch.object(driver, name, stand_in))
        times = []
        for step in STEADY_STEPS * 200:
            if model == "points":
                learner.cloud.statistics.steps = 0  # no densification
            start = time.thread_time()
            learner.step(step, PROGRESS)
            times.append(time.thread_time() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    print("| field | plain launches, ms | replayed, ms |\n| --- | ---: | ---: |")
    for model in MODELS:
        plain, replayed = milliseconds(model, False), milliseconds(model, True)
        print(f"| {model} | {plain:.2f} | {replayed:.3f} |")
        if replayed >= TARGET_MS:
            print(f"{model} misses its target of {TARGET_MS} ms.", file=sys.stderr)


if __name__ == "__main__":
    main()
