"""The default strategy's choice of Gaussians to clone, split and prune, and how it divides them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recon.points import splats as s
from recon.points.cloud import Cloud
from recon.points.gaussians import Gaussians, rotation_matrices
from recon.points.strategy.ops import duplicate, random_offsets


class Plan(NamedTuple):
    """Cloned and split rows are among the kept ones, and each gains a twin."""

    keep: Tensor  # (N,) bool
    cloned: Tensor
    split: Tensor


@dataclass(frozen=True)
class Growth:
    most_growth: float = 0.4  # at one time
    grow_views_exponent: float = 0.5  # 1 would give what few views see as many points as the subject
    min_opacity: float = 0.01
    min_contribution: float = 0.02  # of the median point's
    prune_views_exponent: float = 0.75  # 1 would judge a point only by the views that see it
    clone_below: float = 2.0  # reach, in pixels
    clone_offset: float = 0.3  # in standard deviations
    split_offset: float = 0.8
    split_length: float = 0.55
    split_width: float = 0.9
    split_opacity: float = 0.75

    def plan(self, gaussians: Gaussians, history: Tensor, target: int, all_seen: bool, side: float) -> Plan:
        """Prunes the faint and, once every view has had a turn, the useless, and fills up to `target`
        points where the error is.

        `history` holds the points' statistics, as means over recent batches. `side` is in pixels.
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
        small = (history[:, s.REACH_SUM] / views)[parents] * side < self.clone_below
        return Plan(keep, parents[small], parents[~small])

    def apply(self, cloud: Cloud, plan: Plan, generator: torch.Generator) -> Tensor:
        """Returns the rows of the children, which keep their parent's moments and multipliers."""
        first, second = duplicate(cloud, torch.cat([plan.cloned, plan.split]), remove=~plan.keep)
        clones = len(plan.cloned)
        self._separate_clones(cloud.gaussians, first[:clones], second[:clones], generator)
        self._separate_halves(cloud.gaussians, first[clones:], second[clones:])
        return torch.cat([first, second])

    def _separate_clones(
        self, gaussians: Gaussians, first: Tensor, second: Tensor, generator: torch.Generator
    ) -> None:
        """Makes two copies as opaque together as one was, and nudges them apart."""
        opacity = gaussians.opacity_logits[first].sigmoid()
        offset = self.clone_offset * random_offsets(gaussians, first, generator)
        for rows, sign in ((first, 1), (second, -1)):
            gaussians.means[rows] += sign * offset
            gaussians.opacity_logits[rows] = (1 - (1 - opacity).sqrt()).logit(1e-4)

    def _separate_halves(self, gaussians: Gaussians, first: Tensor, second: Tensor) -> None:
        """Turns two copies into the two halves of the original, along its longest axis."""
        log_scales, axes = gaussians.log_scales[first], rotation_matrices(gaussians.quaternions[first])
        longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3).bool()
        axis = (axes @ (log_scales.exp() * longest)[:, :, None])[:, :, 0]
        log_scales += torch.where(longest, self.split_length, self.split_width).log()
        opacity_logits = (gaussians.opacity_logits[first].sigmoid() * self.split_opacity).logit(1e-4)
        for rows, sign in ((first, 1), (second, -1)):
            gaussians.means[rows] += sign * self.split_offset * axis
            gaussians.log_scales[rows] = log_scales
            gaussians.opacity_logits[rows] = opacity_logits
