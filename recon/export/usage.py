"""How much each Gaussian or voxel adds to the pictures of a set of cameras."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recon.data.camera import Camera
from recon.export.pictures import fitted, progress
from recon.field.harmonics import harmonics
from recon.field.protocol import Color
from recon.kernels.workspace import Workspace
from recon.points import Gaussians, PointField
from recon.points import splats as s
from recon.points.blending import blend
from recon.points.gaussians import SH_0
from recon.points.projector import Projection
from recon.voxel import VoxelField, march_rays

USUAL_VIEWS = 150
SIDE, VOXEL_SIDE = 640, 256  # of the pictures


@dataclass(frozen=True)
class Usage:
    weights: Tensor  # (N,): the share of a picture that each Gaussian paints, as a mean over the views
    effects: Tensor  # (N,): likewise, how much the picture's brightness would change without it
    harmonics: Tensor  # (N, 15): their mean over the directions that it is seen from

    @classmethod
    def of(cls, field: PointField, cameras: Sequence[Camera], background: Color) -> "Usage":
        means = field.gaussians.means
        (weights, effects), totals = means.new_zeros(2, len(means)), means.new_zeros(len(means), 15)
        for camera in progress(cameras, "Weighing"):
            rows, shares, changes = _gaussian_shares(field, camera, background)
            directions = normalize(means[rows] - means.new_tensor(camera.position), dim=1)
            weights[rows] += shares
            effects[rows] += changes
            totals[rows] += shares[:, None] * harmonics(directions)
        return cls(weights / len(cameras), effects / len(cameras), totals / weights.clamp_min(1e-30)[:, None])

    def most_needed(self, count: int) -> Tensor:
        """Their rows, in order. The share counts a little, for what differs only in hue."""
        needs = self.effects + 0.01 * self.weights
        return needs.argsort(descending=True, stable=True)[:count].sort().values

    def map(self, function: Callable[[Tensor], Tensor]) -> "Usage":
        return Usage(function(self.weights), function(self.effects), function(self.harmonics))

    def with_harmonics(self, gaussians: Gaussians, sh_rest: Tensor) -> Gaussians:
        """Puts coarser harmonics in, and moves each base colour so that its mean colour stays as it was."""
        lost = ((gaussians.sh_rest - sh_rest) * self.harmonics[:, None]).sum(2)
        return replace(gaussians, sh_dc=gaussians.sh_dc + lost / SH_0, sh_rest=sh_rest)


def supporting_views(field: PointField | VoxelField, cameras: Sequence[Camera]) -> Tensor:
    """(primitives,): the effective number of views that use each, (Σ share)² / Σ share², or 0."""
    sums = torch.zeros(2, field.primitives, dtype=torch.float64)
    for camera in progress(cameras, "Counting views"):
        if isinstance(field, VoxelField):
            rows, shares = _voxel_shares(field, camera)
        else:
            rows, shares, _ = _gaussian_shares(field, camera, (0.0, 0.0, 0.0))
        shares = shares.cpu().double()
        sums[:, rows.cpu()] += torch.stack([shares, shares**2])
    return sums[0] ** 2 / sums[1].clamp_min(1e-300)


@torch.no_grad()
def _gaussian_shares(field: PointField, camera: Camera, background: Color) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that a camera sees, the share of its picture that each paints, and the effect of each."""
    small, workspace = fitted(camera, SIDE), Workspace(field.gaussians.means.device)
    blur = s.screen_blur(field.antialiased) * (small.width / camera.width) ** 2  # as at full size
    splats = Projection(field.gaussians, small, workspace, 3, blur, antialiased=field.antialiased).splats
    blending = blend(splats, (small.width, small.height), background, workspace)
    sums, seen = blending.backward(torch.full_like(blending.image, 1 / 3))
    means = sums[seen] / (small.width * small.height)
    return seen.nonzero()[:, 0], means[:, s.WEIGHT], means[:, s.ERROR]


@torch.enable_grad()
def _voxel_shares(field: VoxelField, camera: Camera) -> tuple[Tensor, Tensor]:
    """In a grey grid, the picture's gradient by a voxel's colour logit is a quarter of its share."""
    greys = field.values.features.new_zeros(field.primitives, 4).requires_grad_()
    grid = VoxelField(replace(field.values, features=greys, shading="diffuse"))
    red = march_rays(grid, *fitted(camera, VOXEL_SIDE).rays(greys.device)).color[..., 0]
    shares = 4 * torch.autograd.grad(red.mean(), greys)[0][:, 0]
    rows = (shares > 0).nonzero()[:, 0]
    return rows, shares[rows]
