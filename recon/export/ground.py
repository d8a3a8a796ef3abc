"""Finds the vertical from the ground or table under the subject."""

import math
from collections.abc import Sequence

import numpy as np

from recon.data.camera import Camera

MOST_TILT = 25  # degrees from the vertical that the cameras suggest
THICKNESS = 0.01  # either side of the plane, in the normalised frame
LEAST_SHARE = 0.08  # of the surface near the subject, that must lie on the plane
TRIALS, SAMPLES = 6000, 6000


def ground_normal(hits: np.ndarray, cameras: Sequence[Camera], up: np.ndarray) -> np.ndarray | None:
    """Of the plane that holds the most `hits` (N, 3), by RANSAC, or None if none holds enough.

    Photos that are stored on their side suggest no vertical. Then any tilt will do.
    """
    random = np.random.default_rng(0)
    distances = np.linalg.norm(hits, axis=1)
    if len(hits) < 100:
        return None
    near = hits[distances <= max(1, np.median(distances))].astype(np.float64)
    near = random.permutation(near)[: 10 * SAMPLES]
    a, b, c = near[random.integers(len(near), size=(3, TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    plausible = np.abs(normals @ up) > math.cos(math.radians(MOST_TILT))
    if cameras and _are_on_their_side(cameras, up):
        plausible = normals.any(1)
        up = np.mean([-camera.world_from_camera[:3, 2] for camera in cameras], axis=0)
    if not plausible.any():
        return None
    normals, a = normals[plausible][:1500], a[plausible][:1500]
    best = (np.abs(near[:SAMPLES] @ normals.T - (a * normals).sum(1)) < THICKNESS).sum(0).argmax()
    normal, middle = normals[best], a[best]
    for _ in range(10):
        on_plane = near[np.abs((near - middle) @ normal) < THICKNESS]
        if len(on_plane) < LEAST_SHARE * len(near) / 2:
            return None
        middle = on_plane.mean(0)
        spreads, axes = np.linalg.eigh(np.cov(on_plane.T))
        normal = axes[:, 0]
    # A slice through a wall or a round thing holds about as much as the slices beside it.
    heights = (near - middle) @ normal
    beside = np.count_nonzero(np.abs(np.abs(heights) - 4 * THICKNESS) < THICKNESS) / 2
    if len(on_plane) < max(LEAST_SHARE * len(near), 3.3 * beside) or spreads[1] < (3 * THICKNESS) ** 2:
        return None
    return normal * math.copysign(1, normal @ up)


def _are_on_their_side(cameras: Sequence[Camera], up: np.ndarray) -> bool:
    """Their tops do not point up, and not because they look straight down."""
    _, downs, forwards = np.median([up @ camera.world_from_camera[:3, :3] for camera in cameras], axis=0)
    return -downs < 0.3 and -forwards < 0.9
