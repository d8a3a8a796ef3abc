"""Checks on stored state, which may be a stranger's."""

import torch
from torch import Tensor

from recon.errors import InputError
from recon.field.protocol import State


def stored_tensor(
    state: State,
    key: str,
    shape: tuple[int | None, ...],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """A finite, contiguous copy of `state[key]` on the device. None in `shape` allows any length."""
    value = state.get(key) if isinstance(state, dict) else None
    if (
        not isinstance(value, Tensor)
        or (value.dtype, value.layout, value.ndim) != (dtype, torch.strided, len(shape))
        or any(wanted not in (None, length) for wanted, length in zip(shape, value.shape, strict=True))
        or value.nbytes > value.untyped_storage().nbytes()
    ):
        raise InputError(f"the stored {key} must be a {dtype} tensor of shape {shape}")
    if value.numel() and not torch.stack(value.aminmax()).isfinite().all():
        raise InputError(f"the stored {key} is not finite")
    return value.detach().to(device, copy=True, memory_format=torch.contiguous_format)


def stored_count(state: State, key: str, most: int = 2**62) -> int:
    value = state.get(key) if isinstance(state, dict) else None
    if not isinstance(value, int) or not 0 <= value <= most:
        raise InputError(f"the stored {key} must be a whole number from 0 to {most}")
    return value
