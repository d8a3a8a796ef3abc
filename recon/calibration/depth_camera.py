"""A capture's cameras may be those of its depth sensor. Its maps then stay where they were measured."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.data.scene import DepthMap, View


def is_apart(views: Sequence[View], corrected: Sequence[Camera], seen: Sequence[Tensor]) -> bool:
    """Whether the maps fit each view's `seen` points better by the given cameras than by the corrected."""
    ratios: tuple[list[Tensor], list[Tensor]] = [], []
    for view, camera, points in zip(views, corrected, seen, strict=True):
        if view.depth and (depth := view.depth()).kind == "metric" and not depth.sparse:
            for found, through in zip(ratios, (view.camera, camera), strict=True):
                places, depths = _places(depth, through, points)
                found.append(depths / depth.values.take(places[places >= 0]))
    if not ratios[0]:
        return False
    given, refined = (_scatter(torch.cat(found)) for found in ratios)
    return given < refined


def moved_map(depth: DepthMap, given: Camera, corrected: Camera) -> DepthMap:
    """What `corrected` sees of the surface that `given` measured."""
    height, width = depth.values.shape
    (origins, directions), known = given.resized(width, height).rays(), depth.values > 0
    places, depths = _places(
        depth, corrected, torch.addcmul(origins, directions, depth.values[..., None])[known]
    )

    def least(values: Tensor) -> Tensor:
        empty = torch.zeros(height * width)
        return empty.scatter_reduce_(0, places[places >= 0], values, "amin", include_self=False).view(
            height, width
        )

    confidence = None if depth.confidence is None else least(depth.confidence[known][places >= 0])
    return replace(depth, values=least(depths), confidence=confidence)


def _places(depth: DepthMap, camera: Camera, points: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's index in the map, or -1, and the depths of those that have one."""
    height, width = depth.values.shape
    pixels, depths = camera.resized(width, height).project(points)
    inside = (depths > 0) & ((pixels >= 0) & (pixels < torch.tensor([width, height]))).all(1)
    columns, rows = pixels.long().T
    return torch.where(inside, rows * width + columns, -1), depths[inside]


def _scatter(ratios: Tensor) -> float:
    logs = ratios[ratios.isfinite()].log()
    return float((logs - logs.median()).abs().clamp(max=0.1).mean())
