"""A GPU that is only a label, for finding where code mixes devices or waits for one.

torch's fake tensors hold no values, and its CPU wheel cannot slice a fake CUDA one. Here every tensor is a
real one on the CPU, but those made on or moved to "cuda" say that they are there, and kernels are emulated.
"""

import traceback
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recon.cuda import driver
from tests.emulator import emulate

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
FROM_LISTS = {"tensor", "as_tensor", "new_tensor"}
INDEXING = {"__getitem__", "__setitem__"}
READS_BACK = {
    *("item", "tolist", "__int__", "__float__", "__bool__", "__index__", "__format__", "equal"),
    *(
        "nonzero",
        "argwhere",
        "unique",
        "unique_consecutive",
        "masked_select",
        "bincount",
        "repeat_interleave",
    ),
}


def place_of(tensor):
    return getattr(torch.func.debug_unwrap(tensor).untyped_storage(), "place", "host")


def tensors_in(tree):
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def placed(result, place):
    for tensor in tensors_in(result):
        torch.func.debug_unwrap(tensor).untyped_storage().place = place
    return result


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        if torch.__version__ < "2.7":
            pytest.skip("a garbage collection strips this torch's storages of their labels")
        super().__init__()
        self.waits = []  # where the host would have waited for the device
        self.uploads = 0  # copies from pinned memory

    def wait(self, name):
        frames = [
            frame for frame in traceback.extract_stack() if Path(frame.filename).parts[-3:-2] == ("recon",)
        ]
        self.waits.append(f"{name} at {frames[-1].filename}:{frames[-1].lineno}" if frames else name)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": GPU.type == "cuda", "is_cpu": False}
            if func.__self__.__name__ in answers and place_of(args[0]) == "gpu":
                return answers[func.__self__.__name__]
            return func(*args)
        if name == "pin_memory":
            return placed(args[0].clone(), "pinned")
        if name in ("to", "cpu"):
            return self.move(name, args[0], args[1:], kwargs)

        inputs = tensors_in((*args, *kwargs.values()))
        on_gpu = any(place_of(tensor) == "gpu" for tensor in inputs)
        if on_gpu:
            self.check(name, args, inputs)
        if isinstance(kwargs.get("device"), torch.device | str):
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == GPU.type, CPU
        if on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} mixes devices: its generator is on the CPU")
        if on_gpu and name in FROM_LISTS:
            self.wait(name)
        result = func(*args, **kwargs)
        return placed(result, "gpu") if on_gpu and name != "copy_" else result

    def check(self, name, args, inputs):
        on_host = [tensor for tensor in inputs if place_of(tensor) != "gpu" and tensor.ndim]
        if name in ("numpy", "__array__"):
            raise RuntimeError(f"{name} mixes devices: numpy cannot read a GPU")
        if name in INDEXING and place_of(args[0]) == "gpu":  # indices may come from the host
            indices = tensors_in(args[1])
            if on_host or any(index.dtype == torch.bool or not index.ndim for index in indices):
                self.wait(name)
            if not indices or name == "__getitem__" or not any(tensor is args[2] for tensor in on_host):
                return
        if name == "copy_" and on_host:
            return self.wait(name)
        if on_host or (name in INDEXING and place_of(args[0]) != "gpu"):
            raise RuntimeError(f"{name} mixes devices")
        if name in READS_BACK:
            self.wait(name)

    def move(self, name, tensor, args, kwargs):
        source = place_of(tensor)
        if name == "cpu":
            device, dtype, non_blocking = CPU, None, False
        elif args and isinstance(args[0], Tensor):
            device, dtype, non_blocking = GPU if place_of(args[0]) == "gpu" else CPU, args[0].dtype, False
        else:
            options = {key: value for key, value in kwargs.items() if key != "copy"}
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **options)
        to_gpu = source == "gpu" if device is None else device.type == GPU.type
        moves = to_gpu != (source == "gpu")
        if moves and source == "pinned" and non_blocking:
            self.uploads += 1
        elif moves:
            self.wait(name)
        result = tensor.to(dtype or tensor.dtype, copy=moves or kwargs.get("copy", False))
        return placed(result, "gpu") if to_gpu else result


@contextmanager
def pretend_gpu(free=2**33):
    with emulate() as emulator:

        def enqueue(source, kernel, arguments, blocks, threads):
            assert arguments.device == GPU, f"{kernel} was given tensors of the host"
            emulator.enqueue(source, kernel, arguments._replace(device=CPU), blocks, threads)

        with (
            mock.patch.object(driver, "enqueue", enqueue),
            mock.patch("torch.cuda._lazy_init"),
            mock.patch("torch.cuda.mem_get_info", return_value=(free, 4 * free)),
            mock.patch("torch.cuda.memory_reserved", return_value=0),
            PretendGpu() as gpu,
        ):
            yield gpu
