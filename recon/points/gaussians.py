"""The parameters of a cloud of Gaussians."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recon.errors import InputError
from recon.kernels.subclasses import check_plain
from recon.points.similarity import affine_matrix, harmonic_rotation, quaternion_rotation, scale_and_turn

SH_0 = 0.28209479177387814  # colour = SH_0 · sh_dc + 0.5 + the higher bands
ROW_SHAPES = {
    "means": (3,),
    "log_scales": (3,),
    "quaternions": (4,),
    "opacity_logits": (1,),
    "sh_dc": (3,),
    "sh_rest": (3, 15),
}
HARMLESS_SHIFT = 0.05  # of a Gaussian's size


@dataclass(frozen=True)
class Gaussians:
    """Tensors of one dtype on one device, a row a Gaussian."""

    means: Tensor  # (N, 3)
    log_scales: Tensor  # (N, 3)
    quaternions: Tensor  # (N, 4): wxyz, of any norm
    opacity_logits: Tensor  # (N, 1)
    sh_dc: Tensor  # (N, 3)
    sh_rest: Tensor  # (N, 3, 15): by channel, then by harmonic
    _: KW_ONLY
    antialiased: bool = False  # whether a splat file tells its viewers to draw them so
    up: tuple[float, ...] | None = None  # the vertical, if it is known

    def __post_init__(self) -> None:
        for name, tensor in self.tensors().items():
            check_plain(name, tensor)
            shape = (*self.means.shape[:1], *ROW_SHAPES[name])
            if tensor.shape != shape:
                raise ValueError(f"{name} has shape {tuple(tensor.shape)}; it must be {shape}")
            if (tensor.dtype, tensor.device) != (self.means.dtype, self.means.device):
                raise ValueError(f"{name} must have the dtype and device of means")

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], **others: Any) -> "Gaussians":
        return cls(**{**tensors, **others})

    def __len__(self) -> int:
        return len(self.means)

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ROW_SHAPES}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(*map(function, self.tensors().values()), antialiased=self.antialiased, up=self.up)

    def to(self, *args: Any, **kwargs: Any) -> "Gaussians":
        """As `Tensor.to`."""
        return self.map(lambda tensor: tensor.to(*args, **kwargs))

    def __getitem__(self, index: Any) -> "Gaussians":
        """The rows of a mask, a slice, or one or more indices."""
        rows = torch.atleast_1d(torch.arange(len(self), device=self.means.device)[index])
        return self.map(lambda tensor: tensor[rows])

    @staticmethod
    def cat(parts: Iterable["Gaussians"]) -> "Gaussians":
        """One after another, in the widest of their dtypes. `up` is the first that is known."""
        parts = list(parts)
        if not parts:
            raise InputError("Gaussians.cat needs at least one part.")
        if len({part.antialiased for part in parts}) > 1:
            raise InputError(
                "Only some of the parts are antialiased, and a scene is drawn in one way. Train them with "
                "the same points.antialiased, or choose with dataclasses.replace(part, antialiased=...)."
            )
        tensors = {name: torch.cat([getattr(part, name) for part in parts]) for name in ROW_SHAPES}
        up = next((part.up for part in parts if part.up is not None), None)
        return Gaussians.from_tensors(tensors, antialiased=parts[0].antialiased, up=up)

    def transformed(self, matrix: ArrayLike | Tensor) -> "Gaussians":
        """Turned, mirrored, scaled and shifted by a 4 × 4, 3 × 4 or 3 × 3 similarity, harmonics included.

        The result is float64 if it lies too far from the origin for float32.
        """
        affine = affine_matrix(matrix)
        scale, turn = scale_and_turn(affine[:, :3])
        wide = self.means.cpu().double()  # not every device has float64
        means = wide @ wide.new_tensor(affine[:, :3].T) + wide.new_tensor(affine[:, 3])
        log_scales = self.log_scales + math.log(scale)
        dtype = self.means.dtype if float32_holds(means, log_scales) else torch.float64
        like = self.means.new_empty(0, dtype=dtype)
        return replace(
            self.to(dtype),
            means=means.to(like),
            log_scales=log_scales.to(like),
            quaternions=self.quaternions.to(like) @ quaternion_rotation(turn).to(like).T,
            sh_rest=self.sh_rest.to(like) @ harmonic_rotation(turn).to(like).T,
            up=None if self.up is None else tuple((turn @ np.array(self.up)).tolist()),
        )


@torch.no_grad()
def float32_holds(means: Tensor, log_scales: Tensor) -> bool:
    """Whether rounding moves no mean visibly, for its Gaussian's size or the typical one."""
    sizes = log_scales.amax(1).exp().to(means.device)
    shifts = (means.float() - means).abs().amax(1)
    return not (shifts > HARMLESS_SHIFT * sizes.maximum(sizes.nanmedian())).any()


def rotation_matrices(quaternions: Tensor) -> Tensor:
    """(N, 3, 3), whose columns are each Gaussian's axes."""
    w, x, y, z = torch.nn.functional.normalize(quaternions, dim=1).unbind(1)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return torch.stack([torch.stack(row, 1) for row in rows], 1)
