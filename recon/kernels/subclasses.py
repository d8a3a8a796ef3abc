"""Tells the tensors that a kernel may address from those, such as a DTensor, that only stand for others."""

from torch import Tensor

_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def is_plain(tensor: Tensor | None) -> bool:
    """A subclass that takes over torch's operators need not have any memory behind its `data_ptr`."""
    return tensor is None or type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH


def check_plain(name: str, tensor: Tensor) -> None:
    if not is_plain(tensor):
        raise TypeError(
            f"{name} is a {type(tensor).__name__}, whose memory kernels cannot read; "
            "pass a plain tensor, such as a DTensor's full_tensor()"
        )
