"""One photo's depths: a sweep of planes (Collins 1996), smoothed semi-globally (Hirschmüller 2008)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recon.matching.images import StereoImage, sample, window_means, window_moments
from recon.matching.recipe import Recipe

PLANES_AT_ONCE = 8  # which stay in the cache


@dataclass(frozen=True, eq=False)
class SweptDepths:
    image: StereoImage
    inverse: Tensor  # (H, W)
    cost: Tensor  # (H, W)
    step: float  # between planes


def sweep(
    image: StereoImage, sources: list[StereoImage], span: tuple[float, float], up: Tensor, recipe: Recipe
) -> SweptDepths:
    """Searches a `span` of inverse depths in the `sources`, of which the most similar come first."""
    baseline = np.mean([np.linalg.norm(source.origin - image.origin) for source in sources[:2]])
    pixels_moved = int((span[1] - span[0]) * baseline * image.camera.fx)
    levels = torch.linspace(*span, min(max(pixels_moved, recipe.fewest_planes), recipe.most_planes))
    planes, step = levels[:, None, None], float(levels[1] - levels[0])

    costs = _costs(image, sources, planes, recipe)
    for slopes in _slants(image, sources[0], up, recipe):
        costs = costs.minimum(_slanted_costs(image, sources, planes, slopes / slopes.max(), recipe))
    costs *= image.solid
    totals = _smoothed(costs + recipe.nearness_cost * planes, image.grey, recipe)

    best = totals.argmin(0, keepdim=True).clamp(1, len(levels) - 2)
    before, at, after = (totals.gather(0, best + k)[0] for k in (-1, 0, 1))
    vertex = ((before - after) / (2 * (before + after - 2 * at)).clamp(min=1e-6)).clamp(-1, 1)
    inverse = (levels[best[0]] + step * vertex).clamp(min=recipe.farthest)
    return SweptDepths(image, inverse, costs.gather(0, best)[0], step)


def _costs(image: StereoImage, sources: list[StereoImage], planes: Tensor, recipe: Recipe) -> Tensor:
    """(D, H, W), from 0 to 1, for planes of inverse depths that broadcast to that shape."""
    radius, noise = recipe.radius, recipe.noise
    mean, variance = window_moments(image.grey[None], radius)
    outside = recipe.outside_cost * variance / (variance + noise)  # a blank pixel matches anywhere
    found = []
    for some in planes.split(PLANES_AT_ONCE):
        best = second = torch.ones(())
        for source in sources:
            places, inside, _ = source.find(image.origin, image.directions, some)
            warped = sample(source.grey[None], places)[0]
            other_mean, other_variance = window_moments(warped, radius)
            covariance = window_means(warped * image.grey, radius).addcmul_(mean, other_mean, value=-1)
            cost = 1 - (covariance + noise) * ((variance + noise) * (other_variance + noise)).rsqrt_()
            cost.add_((warped - image.grey).abs_(), alpha=recipe.brightness_weight)
            cost = torch.where(inside, cost, outside)
            best, second = best.minimum(cost), second.minimum(best.maximum(cost))
        found.append(best.lerp(second, recipe.second_share) if len(sources) > 1 else best)
    return torch.cat(found)


def _slants(image: StereoImage, nearest: StereoImage, up: Tensor, recipe: Recipe) -> list[Tensor]:
    """(H, W) each: how fast the rays near the ground and, on a walk, the walls to both sides of it."""
    slants, travel = (
        [-(image.directions @ up)],
        normalize(up.new_tensor(nearest.origin - image.origin), dim=0),
    )
    if abs(travel.numpy() @ image.camera.world_from_camera[:3, 2]) > recipe.least_ahead:
        slants.append((image.directions @ torch.linalg.cross(travel, up)).abs())
    return [slopes for slopes in slants if slopes.max() > recipe.least_slope]


def _slanted_costs(
    image: StereoImage, sources: list[StereoImage], planes: Tensor, slopes: Tensor, recipe: Recipe
) -> Tensor:
    """The costs at `planes` of windows whose inverse depths go as `slopes`. From far apart, a surface that is
    seen at a slant looks too different for windows that face the camera (Gallup et al. 2007)."""
    slopes, last = slopes.clamp(min=1e-3), len(planes) - 1
    low, high = float(planes[0]), 1.5 * float(planes[-1])
    costs = _costs(image, sources, torch.linspace(low, high, last + 1)[:, None, None] * slopes, recipe)
    places = (planes / slopes - low) * (last / (high - low))
    below = places.clamp(0, last - 1).long()
    between = costs.gather(0, below).lerp_(costs.gather(0, below + 1), places - below)
    return between.masked_fill_(places > last, 1)


def _smoothed(costs: Tensor, grey: Tensor, recipe: Recipe) -> Tensor:
    """The sum, over four directions, of the cheapest path from the border to each pixel and plane."""
    totals = torch.zeros_like(costs)
    for axis in (1, 2):
        contrast = grey.movedim(axis - 1, 0).diff(dim=0).abs()
        jumps = recipe.slant_cost + recipe.jump_cost / (1 + contrast / recipe.edge_contrast)
        paths, jumps = (
            torch.stack([one, one.flip(0)], 1) for one in (costs.movedim(axis, 0), jumps[:, None])
        )
        for previous, line, jump in zip(paths, paths[1:], jumps, strict=False):
            stay = previous - previous.amin(1, keepdim=True)
            slant, cheapest = stay + recipe.slant_cost, stay.minimum(jump)
            cheapest[:, 1:].clamp_(max=slant[:, :-1])
            cheapest[:, :-1].clamp_(max=slant[:, 1:])
            line += cheapest
        totals += (paths[:, 0] + paths[:, 1].flip(0)).movedim(0, axis)
    return totals
