"""The default strategy's choice of Gaussians to split and prune, and how it divides them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recon.points import splats as s
from recon.points.cloud import Cloud
from recon.points.gaussians import Gaussians, rotation_matrices
from recon.points.strategy.ops import duplicate


class Plan(NamedTuple):
    """Split rows are among the kept ones."""

    keep: Tensor  # (N,) bool
    split: Tensor


@dataclass(frozen=True)
class Growth:
    most_growth: float = 0.4  # at one time
    grow_views_exponent: float = 0.5  # 1 would give what few views see as many points as the subject
    min_opacity: float = 0.01
    min_contribution: float = 0.02  # of the median point's
    prune_views_exponent: float = 0.75  # 1 would judge a point only by the views that see it
    split_offset: float = 0.8  # in standard deviations
    split_length: float = 0.55
    split_opacity: float = 0.75

    def plan(self, gaussians: Gaussians, history: Tensor, target: int, all_seen: bool) -> Plan:
        """Prunes the faint and, once every view has had a turn, the useless, and fills up to `target`
        points where the error is.

        `history` holds the points' statistics, as means over recent batches.
        """
        views = history[:, s.VIEWS].clamp(min=1e-3)
        error = history[:, s.ERROR_SUM] / views**self.grow_views_exponent
        contribution = history[:, s.WEIGHT_SUM] / views**self.prune_views_exponent
        keep = gaussians.opacity_logits[:, 0].sigmoid() > self.min_opacity
        if all_seen:
            keep &= contribution > self.min_contribution * contribution.median()
        if not keep.any():
            keep[:] = True  # faint points can recover; an empty cloud cannot
        error = error * keep
        room = min(target - int(keep.sum()), int(self.most_growth * len(keep)) + 1, int((error > 0).sum()))
        parents = error.topk(max(room, 0), sorted=False).indices
        return Plan(keep, parents)

    def apply(self, cloud: Cloud, plan: Plan) -> Tensor:
        """Splits along the longest axis. Returns the halves' rows. They keep their parent's moments."""
        first, second = duplicate(cloud, plan.split, remove=~plan.keep)
        gaussians = cloud.gaussians
        log_scales, axes = gaussians.log_scales[first], rotation_matrices(gaussians.quaternions[first])
        longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3)
        axis = (axes @ (log_scales.exp() * longest)[:, :, None])[:, :, 0]
        log_scales += longest * math.log(self.split_length)
        opacity_logits = (gaussians.opacity_logits[first].sigmoid() * self.split_opacity).logit(1e-4)
        for rows, sign in ((first, 1), (second, -1)):
            gaussians.means[rows] += sign * self.split_offset * axis
            gaussians.log_scales[rows] = log_scales
            gaussians.opacity_logits[rows] = opacity_logits
        return torch.cat([first, second])
