"""Checks the arguments of `rasterization`."""

from collections.abc import Collection
from typing import Any

from torch import Tensor

from recon.kernels.subclasses import check_plain


def refuse(**given: bool) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise NotImplementedError(f"recon.rasterization does not support {', '.join(names)}")


def check_choice(
    name: str, value: Any, supported: Collection[Any], only_in_gsplat: Collection[Any] = ()
) -> None:
    if value not in supported:
        error = NotImplementedError if value in only_in_gsplat else ValueError
        raise error(f"recon.rasterization does not support {name}={value!r}; choose from {list(supported)}")


def check_shape(name: str, tensor: Tensor, *shapes: tuple[int | str, ...]) -> None:
    """A letter in a shape stands for any size."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise TypeError(
            f"{name} must be a floating-point tensor; got {getattr(tensor, 'dtype', type(tensor))}"
        )
    check_plain(name, tensor)
    for shape in shapes:
        if len(shape) == tensor.ndim and all(
            isinstance(wanted, str) or wanted == size
            for wanted, size in zip(shape, tensor.shape, strict=True)
        ):
            return
    allowed = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
    raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be {allowed}")


def check_tensors(
    means: Tensor, quats: Tensor, scales: Tensor, opacities: Tensor, viewmats: Tensor, intrinsics: Tensor
) -> None:
    batch = tuple(getattr(means, "shape", ())[:-2])
    check_shape("means", means, (*batch, "N", 3))
    check_shape("viewmats", viewmats, (*batch, "C", 4, 4))
    count, cameras = means.shape[-2], viewmats.shape[-3]
    if viewmats.numel() == 0:
        raise ValueError(f"viewmats has shape {list(viewmats.shape)}, which holds no camera")
    check_shape("Ks", intrinsics, (*batch, cameras, 3, 3))
    check_shape("quats", quats, (*batch, count, 4))
    check_shape("scales", scales, (*batch, count, 3))
    check_shape("opacities", opacities, (*batch, count))
    for name, tensor in {"quats": quats, "scales": scales, "opacities": opacities}.items():
        _check_device(name, tensor, means)


def check_channels(name: str, tensor: Tensor, means: Tensor, cameras: int, degree: int | None = None) -> None:
    """Values, or with a `degree` harmonics, which alone may be shared by a whole batch."""
    *batch, count, _ = means.shape
    row = (count, "D") if degree is None else (count, "K", "D")
    shared = [row] if batch and degree is not None else []
    check_shape(name, tensor, (*batch, *row), (*batch, cameras, *row), *shared)
    if degree is not None and tensor.shape[-2] < (terms := (degree + 1) ** 2):
        raise ValueError(f"sh_degree={degree} needs {terms} coefficients; {name} has {tensor.shape[-2]}")
    _check_device(name, tensor, means)


def _check_device(name: str, tensor: Tensor, means: Tensor) -> None:
    if tensor.device != means.device:
        raise ValueError(f"{name} is on {tensor.device}, but means is on {means.device}")
