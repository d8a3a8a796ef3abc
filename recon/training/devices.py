"""Choosing a device, and asking it about time and memory."""

import logging
import os
import sys

import torch

from recon import cpu, cuda, points, voxel  # noqa: F401 (the fields register their self-checks)
from recon.cuda.diagnosis import why_unusable
from recon.errors import InputError
from recon.field.ranks import Ranks
from recon.kernels import Backend, backend_for

log = logging.getLogger(__name__)


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is a GPU if recon's kernels run on it. Under torchrun, each process takes its own."""
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"There is no device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda":
        index = _own_gpu() if device.index is None else device.index
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        problem = f"PyTorch sees {count} GPUs." if 0 < count <= index else why_unusable(index)
        if problem or not count:
            raise InputError(
                f"The device cuda:{index} is not available. {problem or 'PyTorch sees 0 GPUs.'} "
                "To do without it, set train.device to cpu."
            )
        return torch.device("cuda", index)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("The device mps is not available on this machine. Set train.device to cpu.")
    return device


def _own_gpu() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def _best_device() -> torch.device:
    host, is_seen = torch.device("cpu"), torch.cuda.is_available()
    if problem := why_unusable(min(_own_gpu(), torch.cuda.device_count() - 1) if is_seen else 0):
        log.warning("The GPU goes unused, and the CPU does the work. %s", problem)
    if problem or not is_seen:
        return host
    gpu = pick_device("cuda")
    if cuda.available(gpu) or not cpu.available():
        return gpu
    log.warning(
        "The GPU goes unused, and the CPU does the work. %s, so only the CPU has native kernels. "
        "To run plain PyTorch on the GPU instead, choose the device cuda.",
        "recon's GPU kernels are for NVIDIA's cards, and this PyTorch is for AMD's (ROCm)"
        if torch.version.hip
        else f"recon's CUDA kernels do not compile or fail their self-check on {gpu} (see `recon doctor`)",
    )
    return host


def common_device(device: torch.device, ranks: Ranks, may_change: bool) -> torch.device:
    """The CPU, unless every rank has a GPU: gloo cannot exchange tensors with NCCL."""
    on_cpus = torch.tensor(int(device.type == "cpu"), device="cpu")
    ranks.sum(on_cpus)
    if not (on_cpus and may_change and device.type != "cpu"):
        return device
    log.warning("%d of %d ranks have no GPU to use, so all train on the CPU.", int(on_cpus), ranks.size)
    return torch.device("cpu")


def prepare(device: torch.device) -> Backend:
    """Builds the kernels, so that training does not wait for a compiler. Returns their back end."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = backend_for(torch.empty(0, device=device))
    if backend == "cpu":
        cpu.prepare()
    if backend == "reference":
        log.warning(
            "TRAINING WILL BE VERY SLOW. recon's kernels are not in use on %s, and plain PyTorch stands in "
            "for them. On a CPU, that makes a step about 15 times as long for voxels, and 200 for points. "
            "Run `recon doctor` for the cause%s.",
            device,
            "" if device.type == "cpu" else ", or set train.device to cpu",
        )
    return backend


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def peak_reserved_mb(device: torch.device) -> float | None:
    """The most that torch held of a GPU, for tensors and its cache together."""
    return torch.cuda.max_memory_reserved(device) / 2**20 if device.type == "cuda" else None


def peak_memory_mb(device: torch.device) -> float:
    """The most that tensors took of a GPU, or else the most that this process took of main memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
