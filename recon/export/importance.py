"""How much each Gaussian or voxel adds to the pictures of a set of cameras."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recon.data.camera import Camera
from recon.export.pictures import progress
from recon.field.protocol import Color, Field
from recon.kernels.harmonics import harmonics
from recon.points import Gaussians, PointField
from recon.points.gaussians import SH_0

USUAL_VIEWS = 150


@dataclass(frozen=True)
class Importance:
    weights: Tensor  # (N,): the share of a picture that each Gaussian paints, as a mean over the views
    effects: Tensor  # (N,): likewise, how much the picture's brightness would change without it
    harmonics: Tensor  # (N, 15): their mean over the directions that it is seen from

    @classmethod
    def of(cls, field: PointField, cameras: Sequence[Camera], background: Color) -> "Importance":
        means = field.gaussians.means
        (weights, effects), totals = means.new_zeros(2, len(means)), means.new_zeros(len(means), 15)
        for camera in progress(cameras, "Weighing"):
            rows, shares, changes = field.contributions_and_effects(camera, background)
            directions = normalize(means[rows] - means.new_tensor(camera.position), dim=1)
            weights[rows] += shares
            effects[rows] += changes
            totals[rows] += shares[:, None] * harmonics(directions)
        return cls(weights / len(cameras), effects / len(cameras), totals / weights.clamp_min(1e-30)[:, None])

    @classmethod
    def without_views(cls, gaussians: Gaussians) -> "Importance":
        """Each counts by its opacity, and is seen from all sides."""
        opacities = gaussians.opacity_logits[:, 0].sigmoid()
        return cls(opacities, opacities, opacities.new_zeros(len(gaussians), 15))

    def most_needed(self, count: int) -> Tensor:
        """Their rows, in order. The share counts a little, for what differs only in hue."""
        needs = self.effects + 0.01 * self.weights
        return needs.argsort(descending=True, stable=True)[:count].sort().values

    def map(self, function: Callable[[Tensor], Tensor]) -> "Importance":
        return Importance(function(self.weights), function(self.effects), function(self.harmonics))

    def with_harmonics(self, gaussians: Gaussians, sh_rest: Tensor) -> Gaussians:
        """Puts coarser harmonics in, and moves each base colour so that its mean colour stays as it was."""
        lost = ((gaussians.sh_rest - sh_rest) * self.harmonics[:, None]).sum(2)
        return replace(gaussians, sh_dc=gaussians.sh_dc + lost / SH_0, sh_rest=sh_rest)


def supporting_views(field: Field, cameras: Sequence[Camera]) -> Tensor:
    """(primitives,): the effective number of views that use each, (Σ share)² / Σ share², or 0."""
    sums = torch.zeros(2, field.primitives, dtype=torch.float64)
    for camera in progress(cameras, "Counting views"):
        rows, shares = field.contributions(camera)
        shares = shares.cpu().double()
        sums[:, rows.cpu()] += torch.stack([shares, shares**2])
    return sums[0] ** 2 / sums[1].clamp_min(1e-300)
