"""One of gsplat's cameras, as the stages take it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recon.kernels.constants import constants
from recon.kernels.structs import Arguments, pack
from recon.points import splats as s
from recon.points.lens import camera_parts

STAGED = constants("kernels/staged.h")


@dataclass(frozen=True)
class Options:
    width: int
    height: int
    fisheye: bool
    antialiased: bool
    blur: float
    near: float
    far: float
    radius_clip: float


@dataclass(frozen=True)
class StagedCamera:
    values: Tensor  # (CAMERA_VALUES,) float64 on the host
    options: Options
    device: torch.device

    def limits(self) -> Tensor:
        """(2, 2): the least and greatest (x/z, y/z) at which the Jacobian is exact."""
        parts, like = camera_parts(self.values), self.values.new_tensor
        if self.options.fisheye:
            return like([[-torch.inf] * 2, [torch.inf] * 2])
        shares = like([[-STAGED.LIMIT_MARGIN], [1 + STAGED.LIMIT_MARGIN]])
        return (shares * like([self.options.width, self.options.height]) - parts["centre"]) / parts["focal"]

    @cached_property
    def arguments(self) -> Arguments:
        options, (low, high) = self.options, map(tuple, self.limits().tolist())
        return pack(
            "CameraArgs",
            self.device,
            **{name: tuple(part.tolist()) for name, part in camera_parts(self.values).items()},
            low=low,
            high=high,
            near=options.near,
            lens=s.FISHEYE if options.fisheye else s.PINHOLE,
            width=options.width,
            height=options.height,
        )


def views_of(
    viewmats: Tensor, intrinsics: Tensor, options: Options, device: torch.device
) -> list[StagedCamera]:
    """From (..., 4, 4) and (..., 3, 3), by which they stay differentiable."""
    poses = viewmats.to("cpu", torch.float64).reshape(-1, 4, 4)
    inverses, singular = torch.linalg.inv_ex(poses)
    if singular.any():
        raise ValueError(f"viewmats must be invertible; got {poses[singular > 0][0].tolist()}")
    focal_and_centre = intrinsics.to("cpu", torch.float64).reshape(-1, 9)[:, [0, 4, 2, 5]]
    values = torch.cat(
        [poses[:, :3, :3].flatten(1), poses[:, :3, 3], inverses[:, :3, 3], focal_and_centre], 1
    )
    values = torch.nn.functional.pad(values, (0, s.CAMERA_VALUES - values.shape[1]))
    return [StagedCamera(row, options, device) for row in values]
