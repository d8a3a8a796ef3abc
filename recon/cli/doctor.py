"""Print the devices, compilers and back ends, and check the kernels against the reference."""

import argparse
import importlib
import platform
import warnings
from importlib.metadata import version

import torch

from recon import cpu
from recon.cpu import build
from recon.cpu.library import library, working_threads
from recon.cuda import nvrtc
from recon.cuda.diagnosis import why_unusable
from recon.cuda.errors import CudaError
from recon.cuda.recording import replays_work
from recon.kernels import Backend
from recon.kernels.cache import cache_folder
from recon.kernels.checks import CHECKS, run_check

KERNEL_USERS = ("recon.optim", "recon.points", "recon.voxel")  # importing one registers its self-checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if kernels do not build, or fail a check."


def run(args: argparse.Namespace) -> None:
    for name in KERNEL_USERS:
        importlib.import_module(name)
    print(f"recon {version('recon')}, torch {torch.__version__}, Python {platform.python_version()}")
    _show("system", platform.platform())
    try:
        _show("kernel cache", cache_folder())
    except OSError as error:
        _show("kernel cache", f"{error}; set RECON_CACHE to a folder that you can write")
    healthy = [_report_cpu()]
    if torch.cuda.is_available():
        healthy += map(_report_gpu, range(torch.cuda.device_count()))
    else:
        print(f"\ncuda: none. {why_unusable(0) or 'No NVIDIA driver reports a card.'}")
        _show("compiler", _nvrtc())
    if not all(healthy):
        raise SystemExit(1)


def _show(label: str, value: object) -> None:
    print(f"  {label:<14}{value}", flush=True)


def _report_cpu() -> bool:
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"\ncpu: {platform.machine()}, {capability}, {torch.get_num_threads()} threads")
    try:
        _show("compiler", build.compiler_version())
        _show("vectors", f"{library('probe').vector_lanes()} floats")
        _show("threads", working_threads())
        with warnings.catch_warnings(action="ignore"):
            cpu.prepare()
    except (build.BuildError, OSError) as error:
        _show("problem", error)
        _show("back end", "reference (slow); pip install ziglang, or set CXX to a C++17 compiler")
        return False
    return _report_checks("cpu", torch.device("cpu"))


def _report_gpu(index: int) -> bool:
    gpu = torch.cuda.get_device_properties(index)
    print(f"\ncuda:{index}: {gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.1f} GiB")
    if torch.version.hip:
        _show("back end", "reference (slow), since the kernels are for NVIDIA's GPUs")
        return True
    if problem := why_unusable(index):
        _show("problem", problem)
        return False
    _show("compiler", _nvrtc())
    device = torch.device("cuda", index)
    if not _report_checks("cuda", device):
        return False
    _show("graphs", "ok" if replays_work(device) else "FAILED, so kernels are launched one by one")
    return replays_work(device)


def _nvrtc() -> str:
    try:
        return f"NVRTC {nvrtc.installed().version}"
    except CudaError as error:
        return str(error)


def _report_checks(backend: Backend, device: torch.device) -> bool:
    passed = True
    for check in CHECKS:
        error, problem = run_check(check, backend, device)
        _show(
            "self-check", f"{check.name}: " + (f"FAILED, {problem}" if problem else f"ok (error {error:.0e})")
        )
        passed &= not problem
    if passed:
        _show("back end", backend)
    elif backend == "cuda":
        _show("back end", "reference (slow), since a check failed")
    else:
        _show("back end", "cpu, but it computes wrongly: set CXX to another compiler, or RECON_CXXFLAGS=-O1")
    return passed
