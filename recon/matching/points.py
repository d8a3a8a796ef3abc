"""From depth maps to points: those that a second photo confirms."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recon.data.normalise import is_wide
from recon.data.scene import Points, Scene, View
from recon.matching.images import StereoImage, sample, stereo_image, window_means, window_moments
from recon.matching.recipe import Recipe
from recon.matching.sky import sky_of
from recon.matching.sweep import SweptDepths, sweep


def matched_points(scene: Scene, side: float, recipe: Recipe) -> Points | None:
    """A point for most pixels of the photos, shrunk to `side`; None if too few of them match."""
    if np.ptp([view.camera.position for view in scene.train], axis=0).max() < recipe.least_baseline:
        return None
    up, similar = torch.tensor(scene.up, dtype=torch.float32), _most_similar(scene.train, recipe.judges)

    def swept(images: list[StereoImage], spans: Iterable[tuple[float, float]]) -> list[SweptDepths]:
        return [
            sweep(image, [images[other] for other in others[: recipe.sources]], span, up, recipe)
            for image, others, span in zip(images, similar, spans, strict=True)
        ]

    images = [stereo_image(view, min(recipe.rough_side, side)) for view in scene.train]
    rough = swept(images, (_widest_span(view, recipe) for view in scene.train))
    confirmed = _confirmed(rough, similar, recipe)
    found = [m.image.positions(m.inverse)[c] for m, c in zip(rough, confirmed, strict=True)]

    images = [stereo_image(view, side) for view in scene.train]
    around = (torch.cat([found[other] for other in (own, *others)]) for own, others in enumerate(similar))
    maps = swept(images, map(partial(_span, recipe=recipe), images, around))
    background = recipe.background if is_wide([view.camera for view in scene.train]) else 0
    return _fused(maps, _confirmed(maps, similar, recipe), background, up, recipe)


def _most_similar(views: list[View], most: int) -> list[list[int]]:
    """For each view, the numbers of others, by how far apart they are in place and in direction."""
    poses, similar = np.array([view.camera.world_from_camera[:3, 2:] for view in views]), []
    for own, pose in enumerate(poses):
        order = np.linalg.norm(poses - pose, axis=1).sum(1).argsort(kind="stable")
        similar.append(order[order != own][:most].tolist())
    return similar


def _widest_span(view: View, recipe: Recipe) -> tuple[float, float]:
    return 0, max(recipe.nearest, recipe.nearest_factor / view.depth_range[0] if view.depth_range else 0)


def _span(image: StereoImage, positions: Tensor, recipe: Recipe) -> tuple[float, float]:
    """The inverse depths of nearly all the positions in view, with a margin. A full frame may show sky."""
    _, inside, inverse = image.locate(positions)
    if not inside.any():
        return 0, recipe.nearest
    low, high = inverse[inside].quantile(torch.tensor([0.005, 0.995])).tolist()
    return low * (1 - recipe.range_margin) * bool(image.empty.any()), high * (1 + recipe.range_margin)


def _confirmed(maps: list[SweptDepths], similar: list[list[int]], recipe: Recipe) -> list[Tensor]:
    """(H, W) for each: good matches, whose depth another photo agrees with and none sees past."""
    agreed = []
    for own, others in zip(maps, similar, strict=True):
        image, agrees = own.image, torch.zeros_like(own.image.solid)
        for other in (maps[number] for number in others):
            places, inside, inverse = other.image.find(image.origin, image.directions, own.inverse)
            theirs = sample(other.inverse.where(other.image.solid, math.inf)[None], places, "nearest")[0]
            agrees |= inside & ((theirs - inverse).abs() < recipe.agreement * other.step)
        good = agrees & image.solid & (own.cost < recipe.most_cost)
        company, solid = window_means(torch.stack([good, image.solid]).float(), recipe.radius + 1)
        agreed.append(good & (company > recipe.least_company * solid))
    fronts = [_front(own, good, recipe) for own, good in zip(maps, agreed, strict=True)]
    for own, good, others in zip(maps, agreed, similar, strict=True):
        image = own.image
        for number in others:
            places, inside, inverse = maps[number].image.find(image.origin, image.directions, own.inverse)
            good &= ~(inside & (inverse > sample(fronts[number], places, "nearest")[0]))
    return agreed


def _front(own: SweptDepths, known: Tensor, recipe: Recipe) -> Tensor:
    """(1, H, W): the inverse depth up to which its rays are known to meet nothing."""
    front = (own.inverse + recipe.clearance * own.step).where(known, math.inf)
    return torch.max_pool2d(front.masked_fill(own.image.empty, 0)[None], 3, 1, 1)


def _fused(
    maps: list[SweptDepths], confirmed: list[Tensor], background: float, up: Tensor, recipe: Recipe
) -> Points | None:
    """The confirmed pixels, but for the sky and inverse depths under `background`."""
    positions, colors, matchable = [], [], 0
    for own, good in zip(maps, confirmed, strict=True):
        image = own.image
        land = torch.max_pool2d(sky_of(image, up)[None].float(), 3, 1, 1)[0] == 0
        land &= ~good | (own.inverse > background)
        positions.append(image.positions(own.inverse)[good & land])
        colors.append(image.color.permute(1, 2, 0)[good & land])
        is_textured = window_moments(image.grey[None], recipe.radius)[1][0] > recipe.noise
        matchable += int((image.solid & land & (is_textured | good)).sum())
    points = Points(torch.cat(positions), torch.cat(colors).clamp(0, 1))
    return points if len(points) > recipe.least_confirmed * matchable else None
