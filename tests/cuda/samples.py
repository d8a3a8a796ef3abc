"""Launches the kernels in samples.cu. As a program, it is the test run under AddressSanitizer."""

import ctypes
import importlib
import os
import sys
from pathlib import Path

import torch

from recon.cli.doctor import KERNEL_USERS
from recon.kernels.checks import CHECKS, run_check
from recon.kernels.structs import Arguments
from tests.emulator import Emulator, emulate

SOURCE = Path(__file__).with_suffix(".cu")
CPU = torch.device("cpu")


class SampleArgs(ctypes.Structure):
    _fields_ = (("values", ctypes.c_void_p), ("out", ctypes.c_void_p), ("count", ctypes.c_int64))


def run_sample(kernel, values, out, count=0, blocks=1, threads=(32, 1, 1), seed=0):
    arguments = Arguments(SampleArgs(values.data_ptr(), out.data_ptr(), count), CPU, [], [], [])
    Emulator(seed).enqueue(SOURCE, kernel, arguments, (blocks, 1, 1), threads)
    return out


def all_checks():
    for name in KERNEL_USERS:
        importlib.import_module(name)
    return CHECKS


def main():
    for kernel, count in (
        ("reads_one_past_the_end", 8),
        ("writes_one_past_shared", 32),
        ("loads_misaligned", 0),
    ):
        print(f"running {kernel}", file=sys.stderr, flush=True)
        if os.fork() == 0:  # the sanitizer ends the process
            run_sample(kernel, torch.empty(8), torch.empty(1), count)
            os._exit(0)
        os.wait()
    print("running the self-checks", file=sys.stderr, flush=True)
    with emulate():
        for check in all_checks():
            assert run_check(check, "cuda", CPU).problem is None


if __name__ == "__main__":
    main()
