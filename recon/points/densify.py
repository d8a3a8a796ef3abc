"""Clone, split and prune under a budget."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon.points import splats as s
from recon.points.gaussians import Gaussians, rotation_matrices
from recon.points.recipe import Recipe


@dataclass(frozen=True)
class Plan:
    """Rows of the present cloud. Cloned and split rows are among the kept ones, and each gains a twin."""

    kept: Tensor
    cloned: Tensor
    split: Tensor


def plan_densification(
    gaussians: Gaussians, history: Tensor, target: int, all_seen: bool, side: float, recipe: Recipe
) -> Plan:
    """Prunes the faint and, once every view has had a turn, the useless, and fills up to `target`
    points where the error is.

    `history` holds the points' statistics, as means over recent batches. `side` is the image's, in pixels.
    """
    count = len(gaussians)
    views = history[:, s.VIEWS].clamp(min=1e-3)
    error = history[:, s.ERROR_SUM] / views**recipe.grow_views_exponent
    contribution = history[:, s.WEIGHT_SUM] / views**recipe.prune_views_exponent
    keep = gaussians.opacity_logits[:, 0].sigmoid() > recipe.min_opacity
    if all_seen:
        keep &= contribution > recipe.min_contribution * contribution.median()
    if not keep.any():
        keep[:] = True  # faint points can recover; an empty cloud cannot
    error = error * keep
    room = min(target - int(keep.sum()), int(recipe.most_growth * count) + 1, int((error > 0).sum()))
    parents = error.topk(max(room, 0), sorted=False).indices
    small = (history[:, s.REACH_SUM] / views)[parents] * side < recipe.clone_below
    return Plan(keep.nonzero()[:, 0], parents[small], parents[~small])


def separate_clones(
    gaussians: Gaussians, first: Tensor, second: Tensor, recipe: Recipe, generator: torch.Generator
) -> None:
    """Makes two copies as opaque together as one was, and nudges them apart."""
    opacity = gaussians.opacity_logits[first].sigmoid()
    noise = (
        torch.randn(len(first), 3, generator=generator).to(opacity.device) * gaussians.log_scales[first].exp()
    )
    offset = (
        recipe.clone_offset * (rotation_matrices(gaussians.quaternions[first]) @ noise[:, :, None])[:, :, 0]
    )
    for rows, sign in ((first, 1), (second, -1)):
        gaussians.means[rows] += sign * offset
        gaussians.opacity_logits[rows] = (1 - (1 - opacity).sqrt()).logit(1e-4)


def separate_halves(gaussians: Gaussians, first: Tensor, second: Tensor, recipe: Recipe) -> None:
    """Turns two copies into the two halves of the original, along its longest axis."""
    log_scales = gaussians.log_scales[first]
    longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3).bool()
    axis = (rotation_matrices(gaussians.quaternions[first]) @ (log_scales.exp() * longest)[:, :, None])[
        :, :, 0
    ]
    log_scales += torch.where(longest, recipe.split_length, recipe.split_width).log()
    opacity_logits = (gaussians.opacity_logits[first].sigmoid() * recipe.split_opacity).logit(1e-4)
    for rows, sign in ((first, 1), (second, -1)):
        gaussians.means[rows] += sign * recipe.split_offset * axis
        gaussians.log_scales[rows] = log_scales
        gaussians.opacity_logits[rows] = opacity_logits


def spatial_order(means: Tensor) -> Tensor:
    """Morton order, so that the points one view sees lie together in memory."""
    radii = means.abs().amax(1, keepdim=True)
    squeezed = means / (radii.nanmedian().clamp(min=1) + radii)
    cells = ((squeezed + 1) * 511.9).int()
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask
    return (cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2).argsort(stable=True)
