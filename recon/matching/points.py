"""From depth maps to points: those that a second photo confirms."""

import math

import numpy as np
import torch
from torch import Tensor

from recon.data.scene import Points, Scene
from recon.matching.images import StereoImage, sample, stereo_image, window_means
from recon.matching.recipe import Recipe
from recon.matching.sky import sky_of
from recon.matching.sweep import SweptDepths, sweep


def matched_points(scene: Scene, side: float, recipe: Recipe) -> Points | None:
    """A point for most pixels of the photos, shrunk to `side`; None if too few of them match."""
    if np.ptp([view.camera.position for view in scene.train], axis=0).max() < recipe.least_baseline:
        return None
    up = torch.tensor(scene.up, dtype=torch.float32)
    images = [stereo_image(view, min(recipe.rough_side, side)) for view in scene.train]
    rough = [sweep(image, images, (0, recipe.nearest), up, recipe) for image in images]
    confirmed = _confirmed(rough, recipe)
    positions = torch.cat([m.image.positions(m.inverse)[c] for m, c in zip(rough, confirmed, strict=True)])

    images = [stereo_image(view, side) for view in scene.train]
    maps = [sweep(image, images, _span(image, positions, recipe), up, recipe) for image in images]
    return _fused(maps, up, recipe)


def _span(image: StereoImage, positions: Tensor, recipe: Recipe) -> tuple[float, float]:
    """The inverse depths of nearly all the positions in view, with a margin. A full frame may show sky."""
    _, inside, inverse = image.locate(positions)
    if not inside.any():
        return 0, recipe.nearest
    low, high = inverse[inside].quantile(torch.tensor([0.005, 0.995])).tolist()
    return low * (1 - recipe.range_margin) * bool(image.empty.any()), high * (1 + recipe.range_margin)


def _confirmed(maps: list[SweptDepths], recipe: Recipe) -> list[Tensor]:
    """(H, W) for each: good matches, whose depth another photo agrees with and none sees past."""
    agreed = []
    for own in maps:
        image, agrees = own.image, torch.zeros_like(own.image.solid)
        for other in maps:
            if other is not own:
                places, inside, inverse = other.image.find(image.origin, image.directions, own.inverse)
                theirs = sample(other.inverse.where(other.image.solid, math.inf)[None], places, "nearest")[0]
                agrees |= inside & ((theirs - inverse).abs() < recipe.agreement * other.step)
        good = agrees & image.solid & (own.cost < recipe.most_cost)
        company, solid = window_means(torch.stack([good, image.solid]).float(), recipe.radius + 1)
        agreed.append(good & (company > recipe.least_company * solid))
    fronts = _fronts(maps, agreed, recipe)
    return [
        good & ~_in_the_way(own.image, own.inverse, fronts) for own, good in zip(maps, agreed, strict=True)
    ]


def _fronts(maps: list[SweptDepths], confirmed: list[Tensor], recipe: Recipe) -> dict[StereoImage, Tensor]:
    """(1, H, W) for each: the inverse depth up to which its rays are known to meet nothing."""
    fronts = {}
    for own, known in zip(maps, confirmed, strict=True):
        front = (own.inverse + recipe.clearance * own.step).where(known, math.inf)
        fronts[own.image] = torch.max_pool2d(front.masked_fill(own.image.empty, 0)[None], 3, 1, 1)
    return fronts


def _in_the_way(image: StereoImage, inverse_depths: Tensor, fronts: dict[StereoImage, Tensor]) -> Tensor:
    blocking = torch.zeros_like(image.solid)
    for other, front in fronts.items():
        if other is not image:
            places, inside, inverse = other.find(image.origin, image.directions, inverse_depths)
            blocking |= inside & (inverse > sample(front, places, "nearest")[0])
    return blocking


def _fused(maps: list[SweptDepths], up: Tensor, recipe: Recipe) -> Points | None:
    positions, colors, matchable = [], [], 0
    for own, confirmed in zip(maps, _confirmed(maps, recipe), strict=True):
        image = own.image
        land = torch.max_pool2d(sky_of(image, up)[None].float(), 3, 1, 1)[0] == 0
        positions.append(image.positions(own.inverse)[confirmed & land])
        colors.append(image.color.permute(1, 2, 0)[confirmed & land])
        matchable += int((image.solid & land).sum())
    points = Points(torch.cat(positions), torch.cat(colors).clamp(0, 1))
    return points if len(points) > recipe.least_confirmed * matchable else None
