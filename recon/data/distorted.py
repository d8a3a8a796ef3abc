"""Masks and depth maps that were made for the photos as taken, beside photos that were undistorted since."""

from functools import lru_cache

import numpy as np
import torch

from recon.data.camera import Camera, Lens
from recon.data.capture import Shot

Size = tuple[int, int]  # width, height


def needs_undistorting(size: Size, shot: Shot) -> bool:
    """Undistorting changes a photo's size by a few percent, so a file's size tells which it was made for."""
    if shot.distorted is None:
        return False
    return kinship(size, shot.distorted.intrinsics[:2]) > kinship(size, shot.camera.intrinsics[:2])


def undistorted(plane: np.ndarray, shot: Shot) -> np.ndarray:
    """(h, w) values as the shot's photo shows them. They are not blended, which would invent depths."""
    size = plane.shape[1], plane.shape[0]
    if shot.distorted is None or not needs_undistorting(size, shot):
        return plane
    zoom, camera = size[0] / shot.distorted.width, shot.camera
    camera = camera.resized(max(1, round(zoom * camera.width)), max(1, round(zoom * camera.height)))
    return plane.ravel()[_sources(shot.distorted.resized(*size).intrinsics, camera.intrinsics)]


def kinship(size: Size, full: Size) -> int:
    """2 for `full` divided by a whole number, 1 for its shape at another scale, and otherwise 0."""
    factor = max(1, round(full[0] / size[0]))
    if all(abs(side - whole / factor) < 1 for side, whole in zip(size, full, strict=True)):
        return 2
    return int(abs(size[0] * full[1] - size[1] * full[0]) < max(full))


def _at_origin(width: int, height: int, fx: float, fy: float, cx: float, cy: float, lens: Lens) -> Camera:
    return Camera(width, height, fx, fy, cx, cy, np.eye(4), lens)


@lru_cache(maxsize=2)
def _sources(distorted: tuple, undistorted: tuple) -> np.ndarray:
    """(h, w): for each undistorted pixel, the number of the pixel that it was taken from."""
    source, target = (_at_origin(*key) for key in (distorted, undistorted))
    bands = target.pixel_centres("cpu").split(64)
    x, y = torch.cat([source.project(target.directions(band))[0] for band in bands]).unbind(-1)
    return (y.clamp(0, source.height - 1).int() * source.width + x.clamp(0, source.width - 1).int()).numpy()
