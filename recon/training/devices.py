"""Choosing a device, and asking it about time and memory."""

import os
import sys

import torch

from recon import cpu
from recon.errors import InputError
from recon.kernels.backends import Backend, backend_for


def pick_device(name: str | torch.device) -> torch.device:
    """`auto` is a GPU if there is one. Under torchrun, each process of a machine takes its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"There is no device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise InputError(
                f"The device cuda:{index} is not available: PyTorch sees {torch.cuda.device_count()} GPUs. "
                "Set train.device to cpu, or run `recon doctor` to see why."
            )
        return torch.device("cuda", index)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("The device mps is not available on this machine. Set train.device to cpu.")
    return device


def prepare(device: torch.device) -> Backend:
    """Builds the kernels, so that training does not wait for a compiler. Returns their back end."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = backend_for(torch.empty(0, device=device))
    if backend == "cpu":
        cpu.prepare()
    return backend


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def peak_memory_mb(device: torch.device) -> float:
    """The most that tensors took of a GPU, or else the most that this process took of main memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "win32":
        return 0.0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
