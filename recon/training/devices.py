"""Choosing a device, and asking it about time and memory."""

import logging
import os
import sys

import torch

from recon import cpu
from recon.cuda.diagnosis import why_unusable
from recon.errors import InputError
from recon.kernels.backends import Backend, backend_for

log = logging.getLogger(__name__)


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is a GPU if there is one. Under torchrun, each process of a machine takes its own."""
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"There is no device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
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


def _best_device() -> torch.device:
    if problem := why_unusable(0):
        log.warning("The GPU goes unused, and the CPU does the work. %s", problem)
    return pick_device("cuda" if torch.cuda.is_available() and not problem else "cpu")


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


def peak_memory_mb(device: torch.device) -> float:
    """The most that tensors took of a GPU, or else the most that this process took of main memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
