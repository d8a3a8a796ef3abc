"""Running out of memory as a message with a cure."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from recon.errors import InputError


def is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


@contextmanager
def advice_on_memory(message: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise InputError(message) from None
        raise
