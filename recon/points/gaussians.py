"""The parameters of a cloud of Gaussians."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from recon.kernels.subclasses import check_plain

SH_0 = 0.28209479177387814  # colour = SH_0 · sh_dc + 0.5 + the higher bands
ROW_SHAPES = {
    "means": (3,),
    "log_scales": (3,),
    "quaternions": (4,),
    "opacity_logits": (1,),
    "sh_dc": (3,),
    "sh_rest": (3, 15),
}


@dataclass(frozen=True)
class Gaussians:
    """Tensors of one dtype on one device, a row a Gaussian."""

    means: Tensor  # (N, 3)
    log_scales: Tensor  # (N, 3)
    quaternions: Tensor  # (N, 4): wxyz, of any norm
    opacity_logits: Tensor  # (N, 1)
    sh_dc: Tensor  # (N, 3)
    sh_rest: Tensor  # (N, 3, 15): by channel, then by harmonic

    def __post_init__(self) -> None:
        for name, tensor in self.tensors().items():
            check_plain(name, tensor)
            shape = (*self.means.shape[:1], *ROW_SHAPES[name])
            if tensor.shape != shape:
                raise ValueError(f"{name} has shape {tuple(tensor.shape)}; it must be {shape}")
            if (tensor.dtype, tensor.device) != (self.means.dtype, self.means.device):
                raise ValueError(f"{name} must have the dtype and device of means")

    def __len__(self) -> int:
        return len(self.means)

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ROW_SHAPES}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(*map(function, self.tensors().values()))


def rotation_matrices(quaternions: Tensor) -> Tensor:
    """(N, 3, 3), whose columns are each Gaussian's axes."""
    w, x, y, z = torch.nn.functional.normalize(quaternions, dim=1).unbind(1)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return torch.stack([torch.stack(row, 1) for row in rows], 1)
