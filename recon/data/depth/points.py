"""From metric depth to points, and from a model's points to sparse depth."""

import numpy as np
import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.data.covering import covering_views
from recon.data.scene import DepthMap, Points, View

SEED_POINTS = 100_000
SEED_VIEWS = 48
LEAST_CONFIDENCE = 0.25  # between ARKit's low and medium


def trusted(depth: DepthMap) -> Tensor:
    """(h, w): the values, with 0 where their confidence is low."""
    return depth.values if depth.confidence is None else depth.values * (depth.confidence > LEAST_CONFIDENCE)


def sample(values: Tensor, camera: Camera, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` known pixels: their places in the camera's picture (n, 2), and their values."""
    height, width = values.shape
    known = np.flatnonzero(values.numpy())
    chosen = torch.from_numpy(np.random.default_rng(0).choice(known, min(count, len(known)), replace=False))
    stretch = torch.tensor([camera.width / width, camera.height / height])
    pixels = (torch.stack([chosen % width, chosen // width], 1) + 0.5) * stretch
    has_ray = camera.covers(pixels)
    return pixels[has_ray], values.flatten()[chosen[has_ray]]


def points_from_depth(views: list[View]) -> Points | None:
    """Points on what the views' metric depth maps show, in the photos' colours."""
    views = covering_views([view for view in views if view.depth], SEED_VIEWS)
    positions, colors = [], []
    for view in views:
        assert view.depth
        camera, photo = view.camera, view.photo()
        pixels, depths = sample(trusted(view.depth()), camera, SEED_POINTS // len(views))
        columns, rows = pixels.long().unbind(1)
        shown = photo.pixels[rows, columns] / 255
        kept = (shown[:, 3:] > 0.5).all(1)
        if photo.ignore is not None:
            kept &= ~photo.ignore[rows, columns]
        pose = pixels.new_tensor(camera.world_from_camera)
        local = camera.directions(pixels[kept]) * depths[kept, None]
        positions.append(local @ pose[:3, :3].T + pose[:3, 3])
        colors.append(shown[kept, :3])
    return Points(torch.cat(positions), torch.cat(colors)) if sum(map(len, positions)) else None


def sparse_depth(camera: Camera, positions: Tensor, observed: np.ndarray) -> DepthMap:
    """The depth of the nearest observed point in each pixel."""
    pixels, depths = camera.project(positions[torch.from_numpy(observed).long()])
    inside = camera.contains(pixels) & (depths > 0)
    columns, rows = pixels[inside].long().unbind(1)
    values = depths.new_zeros(camera.height * camera.width)
    values.scatter_reduce_(0, rows * camera.width + columns, depths[inside], "amin", include_self=False)
    return DepthMap(values.view(camera.height, camera.width), sparse=True)
