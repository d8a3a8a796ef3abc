"""Parameters that are DTensors: each rank steps its own shard."""

from typing import Any

import torch
from torch import Tensor

from recon.kernels.subclasses import is_plain
from recon.optim.reference import AdamRule, AdamTensors


def is_sharded(tensor: Tensor | None) -> bool:
    if is_plain(tensor) or not torch.distributed.is_available():
        return False
    from torch.distributed.tensor import DTensor  # slow to import

    return isinstance(tensor, DTensor)


def whole(tensor: Any) -> Any:
    """All ranks must call this together."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def sharded_like(tensor: Any, param: Any) -> Any:
    """Divides a tensor among the ranks as `param` is, in the dimensions that they share.

    A plain tensor must be the same on all ranks. Nothing changes unless `param` is a DTensor.
    """
    if not is_sharded(param):
        return tensor
    from torch.distributed.tensor import DTensor, Replicate

    mesh, shared = param.device_mesh, [a == b for a, b in zip(tensor.shape, param.shape, strict=False)]
    if not is_sharded(tensor):
        tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)
    placements = [
        placement if hasattr(placement, "dim") and shared[placement.dim :][:1] == [True] else Replicate()
        for placement in param.placements
    ]
    return tensor if list(tensor.placements) == placements else tensor.redistribute(mesh, placements)


def own_shards(
    tensors: AdamTensors, rule: AdamRule, mask: Tensor | None
) -> tuple[AdamTensors, Tensor | None]:
    param: Any = tensors.param
    if rule.skip_zero_rows and any(getattr(placement, "dim", 0) for placement in param.placements):
        raise ValueError(
            f"skipping rows whose gradient is zero needs whole rows; they are split: {param.placements}"
        )
    if any(tensor is not None and not is_sharded(tensor) for tensor in tensors[:5]):
        raise TypeError("the gradient and the state of a DTensor must be DTensors too")
    *shards, mask = (None if x is None else sharded_like(x, param).to_local() for x in (*tensors, mask))
    return AdamTensors._make(shards), mask
