"""From depth maps to points: those that a second photo confirms."""

import math

import numpy as np
import torch
from torch import Tensor

from recon.data.scene import Points, Scene
from recon.matching.plates import Plate, plate_of, sample, window_means
from recon.matching.recipe import Recipe
from recon.matching.sky import sky_of
from recon.matching.sweep import DepthMap, sweep


def matched_points(scene: Scene, side: float, recipe: Recipe) -> Points | None:
    """A point for most pixels of the photos, shrunk to `side`; None if too few of them match."""
    if np.ptp([view.camera.position for view in scene.train], axis=0).max() < recipe.least_baseline:
        return None
    up = torch.tensor(scene.up, dtype=torch.float32)
    plates = [plate_of(view, min(recipe.rough_side, side)) for view in scene.train]
    rough = [sweep(plate, plates, (0, recipe.nearest), up, recipe) for plate in plates]
    confirmed = _confirmed(rough, recipe)
    positions = torch.cat([m.plate.positions(m.inverse)[c] for m, c in zip(rough, confirmed, strict=True)])

    plates = [plate_of(view, side) for view in scene.train]
    maps = [sweep(plate, plates, _span(plate, positions, recipe), up, recipe) for plate in plates]
    return _fused(maps, up, recipe)


def _span(plate: Plate, positions: Tensor, recipe: Recipe) -> tuple[float, float]:
    """The inverse depths of nearly all the positions in view, with a margin. A full frame may show sky."""
    _, inside, inverse = plate.locate(positions)
    if not inside.any():
        return 0, recipe.nearest
    low, high = inverse[inside].quantile(torch.tensor([0.005, 0.995])).tolist()
    return low * (1 - recipe.range_margin) * bool(plate.empty.any()), high * (1 + recipe.range_margin)


def _confirmed(maps: list[DepthMap], recipe: Recipe) -> list[Tensor]:
    """(H, W) for each: good matches, whose depth another photo agrees with and none sees past."""
    agreed = []
    for own in maps:
        plate, agrees = own.plate, torch.zeros_like(own.plate.solid)
        for other in maps:
            if other is not own:
                places, inside, inverse = other.plate.find(plate.origin, plate.directions, own.inverse)
                theirs = sample(other.inverse.where(other.plate.solid, math.inf)[None], places, "nearest")[0]
                agrees |= inside & ((theirs - inverse).abs() < recipe.agreement * other.step)
        good = agrees & plate.solid & (own.cost < recipe.most_cost)
        company, solid = window_means(torch.stack([good, plate.solid]).float(), recipe.radius + 1)
        agreed.append(good & (company > recipe.least_company * solid))
    fronts = _fronts(maps, agreed, recipe)
    return [
        good & ~_in_the_way(own.plate, own.inverse, fronts) for own, good in zip(maps, agreed, strict=True)
    ]


def _fronts(maps: list[DepthMap], confirmed: list[Tensor], recipe: Recipe) -> dict[Plate, Tensor]:
    """(1, H, W) for each: the inverse depth up to which its rays are known to meet nothing."""
    fronts = {}
    for own, known in zip(maps, confirmed, strict=True):
        front = (own.inverse + recipe.clearance * own.step).where(known, math.inf)
        fronts[own.plate] = torch.max_pool2d(front.masked_fill(own.plate.empty, 0)[None], 3, 1, 1)
    return fronts


def _in_the_way(plate: Plate, inverse_depths: Tensor, fronts: dict[Plate, Tensor]) -> Tensor:
    blocking = torch.zeros_like(plate.solid)
    for other, front in fronts.items():
        if other is not plate:
            places, inside, inverse = other.find(plate.origin, plate.directions, inverse_depths)
            blocking |= inside & (inverse > sample(front, places, "nearest")[0])
    return blocking


def _fused(maps: list[DepthMap], up: Tensor, recipe: Recipe) -> Points | None:
    positions, colors, matchable = [], [], 0
    for own, confirmed in zip(maps, _confirmed(maps, recipe), strict=True):
        plate = own.plate
        land = torch.max_pool2d(sky_of(plate, up)[None].float(), 3, 1, 1)[0] == 0
        positions.append(plate.positions(own.inverse)[confirmed & land])
        colors.append(plate.color.permute(1, 2, 0)[confirmed & land])
        matchable += int((plate.solid & land).sum())
    points = Points(torch.cat(positions), torch.cat(colors).clamp(0, 1))
    return points if len(points) > recipe.least_confirmed * matchable else None
