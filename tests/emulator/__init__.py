"""Runs the CUDA sources on the CPU, with the launch geometry that a GPU would get.

Within `emulate()`, float32 work on CPU tensors takes the CUDA path, and `torch.empty` returns poison.
A kernel sees poisoned shared memory and another order of threads in each block and launch, and fails
at a barrier or warp operation that not every thread reaches. `sanitizer.py` adds AddressSanitizer.
"""

import ctypes
import math
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest import mock

import torch

from recon.cpu.build import compiler, compiler_version
from recon.cuda import driver
from recon.kernels import use_backend
from recon.kernels.cache import PACKAGE, artifact_path, cache_lock

HERE = Path(__file__).parent
SANITIZE = "RECON_EMULATOR_SANITIZE"
# Without start files and weak symbols, .bss holds just the shared memory, and the sanitizer guards all of it.
FLAGS = (
    "-std=c++17 -O2 -fPIC -shared -nostartfiles -fwhole-program -fvisibility=hidden -fno-strict-aliasing -w"
)
SANITIZER_FLAGS = "-O1 -g1 -fsanitize=address,alignment,bounds -fno-sanitize-recover=all"
KERNEL = re.compile(r"__global__[^{;]*?(\w+)\(\s*(?:const )?(?:__grid_constant__ )?(\w+Args) \w+\s*\)")


class KernelError(AssertionError):
    """A launch that a GPU would refuse, or that would hang or be undefined on one."""


def kernels_of(source):
    """The name of each kernel's argument struct, by kernel."""
    text = re.sub(r"//.*", "", source.read_text(encoding="utf-8"))
    kernels = dict(KERNEL.findall(text))
    assert len(kernels) == text.count("__global__"), (
        f"a kernel in {source.name} does not take one ...Args struct"
    )
    return kernels


@cache
def build(source):
    kernels = kernels_of(source)
    flags = f"{FLAGS} {SANITIZER_FLAGS}" if os.environ.get(SANITIZE) else FLAGS
    headers = [header.read_text(encoding="utf-8") for header in sorted(HERE.glob("*.h"))]
    library = artifact_path(source, ".emulated.so", flags, compiler_version(), *headers)
    with cache_lock(library):
        if not library.exists():
            lines = ['#include "builtins.h"', f'#include "{source}"']
            lines += [f"EMULATE({kernel}, {struct})" for kernel, struct in kernels.items()]
            partial = Path(f"{library}.partial")
            command = [*compiler(), *flags.split(), f"-I{HERE}", f"-I{PACKAGE}", "-xc++", "-", "-o", partial]
            result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            partial.replace(library)
    return ctypes.CDLL(str(library)), kernels


@dataclass
class Emulator:
    seed: int = 0
    launches: list = field(default_factory=list)  # (source, kernel, threads in a block)

    def enqueue(self, source, kernel, arguments, blocks, threads):
        library, kernels = build(source)
        if kernels[kernel] != type(arguments.struct).__name__:
            raise KernelError(f"{kernel} takes {kernels[kernel]}, not {type(arguments.struct).__name__}")
        limits = (2**31 - 1, 65535, 65535, 1024, 1024, 64)
        sizes = (*blocks, *threads)
        if math.prod(threads) > 1024 or not all(0 < n <= most for n, most in zip(sizes, limits, strict=True)):
            raise KernelError(f"no GPU launches {kernel} with {blocks} blocks of {threads} threads")
        assert arguments.device.type == "cpu"
        error, seed = ctypes.create_string_buffer(1024), self.seed + len(self.launches)
        self.launches.append((source, kernel, math.prod(threads)))
        run = getattr(library, f"emulate_{kernel}")
        run(ctypes.byref(arguments.struct), (ctypes.c_uint * 6)(*sizes), seed, error)
        if error.value:
            raise KernelError(f"{kernel}: {error.value.decode()}")


class Graph:
    """Like the driver's, it knows a struct only as it was when it was last told of it."""

    def __init__(self, launches):
        self.launches, self.copies = launches, list(launches)
        self.update(range(len(launches)))

    def update(self, changed):
        for index in changed:
            launch = self.launches[index]
            struct = type(launch.arguments.struct).from_buffer_copy(launch.arguments.struct)
            self.copies[index] = launch._replace(arguments=launch.arguments._replace(struct=struct))

    def launch(self, changed):
        self.update(changed)
        for launch in self.copies:
            driver.enqueue(*launch)


@contextmanager
def poisoned_allocations():
    """In its deterministic mode, torch fills what `empty` returns with NaN or the largest integer."""
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # the public call imports all of inductor
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])


@contextmanager
def emulate(seed=0):
    emulator = Emulator(seed)
    with (
        use_backend("cuda"),
        mock.patch.object(driver, "enqueue", emulator.enqueue),
        mock.patch.object(driver, "Graph", Graph),
        poisoned_allocations(),
    ):
        yield emulator
