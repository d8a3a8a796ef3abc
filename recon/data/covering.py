"""Chooses views that between them show all of a capture, however large it is."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.spatial import KDTree

from recon.data.camera import Camera
from recon.data.normalise import middle_depth
from recon.data.scene import View

MIDDLE = 0.6  # of a picture's width and height
FARTHEST = 2.0  # in a view's own depths; what lies beyond is small, and probably hidden


def covering(
    cameras: Sequence[Camera], depths: np.ndarray, first: Iterable[int], times: int = 1
) -> list[int]:
    """The numbers in `first`, and that of each camera whose target fewer than `times` chosen ones show.

    A target lies ahead of a camera at its typical depth, which is NaN if it sees nothing. Another camera
    shows it if it has it in the middle of its picture, and is not much further from it.
    """
    seeing = np.flatnonzero(np.isfinite(depths))
    places, counts, chosen = targets(cameras, depths), np.zeros(len(cameras), int), set()
    tree = KDTree(places[seeing])

    def choose(number: int) -> None:
        chosen.add(number)
        camera, depth = cameras[number], depths[number]
        if np.isfinite(depth):
            near = seeing[tree.query_ball_point(camera.position, FARTHEST * depth)]
            local = (places[near] - camera.position) @ camera.world_from_camera[:3, :3]
            slopes = MIDDLE / 2 * np.array([camera.width / camera.fx, camera.height / camera.fy])
            framed = (np.abs(local[:, :2]) < slopes * local[:, 2:]).all(1)
            counts[near] += framed & (local[:, 2] < FARTHEST * depths[near])

    for number in first:
        choose(number)
    for needed in range(1, times + 1):  # one layer after another, which spaces them evenly
        for number in seeing.tolist():
            if counts[number] < needed and number not in chosen:
                choose(number)
    return sorted(chosen)


def targets(cameras: Sequence[Camera], depths: np.ndarray) -> np.ndarray:
    """(N, 3): the point ahead of each camera at that depth."""
    poses = np.array([camera.world_from_camera for camera in cameras]).reshape(-1, 4, 4)
    return poses[:, :3, 3] + depths[:, None] * poses[:, :3, 2]


def typical_depths(views: list[View]) -> np.ndarray:
    return np.array([middle_depth(view.depth_range) if view.depth_range else 1.0 for view in views])


def covering_views(views: list[View], usual: int, times: int = 1) -> list[View]:
    """Up to `usual` views, evenly spaced, which is enough around one subject, and more where it is not."""
    depths = typical_depths(views)
    first = range(0, len(views), math.ceil(len(views) / usual) or 1)
    return [views[number] for number in covering([view.camera for view in views], depths, first, times)]
