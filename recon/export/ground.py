"""Finds the ground or table under the subject."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recon.data.camera import Camera
from recon.export.depth_views import DepthView

MOST_TILT = 25  # degrees from the vertical that the cameras suggest
THICKNESS = 0.01  # either side of the plane, in the normalised frame
LEAST_SHARE = 0.08  # of the surface near the subject, that must lie on the plane
USUAL_VIEWS = 32
TRIALS, SAMPLES, REFITS = 6000, 6000, 20


@dataclass(frozen=True)
class Ground:
    normal: np.ndarray  # of unit length, upwards
    level: float  # along the normal, from the origin

    def heights(self, points: np.ndarray) -> np.ndarray:
        """(N,): negative below it."""
        return points @ self.normal - self.level


def ground_in(views: Sequence[DepthView], cameras: Sequence[Camera], up: np.ndarray) -> Ground | None:
    """`cameras` are those of the photos, if any."""
    points = np.concatenate([view.hits() for view in views])
    return find_ground(points, cameras, up, np.concatenate([view.contrasts() for view in views]))


def find_ground(
    points: np.ndarray, cameras: Sequence[Camera], up: np.ndarray, contrasts: np.ndarray | None = None
) -> Ground | None:
    """The plane that holds the most of the surface's `points` (N, 3), or None if none holds enough.

    With `contrasts` (N,), the textured ones count most: the depth of a plain desk is often a hill.
    Photos that are stored on their side suggest no vertical. Then any tilt will do.
    """
    if len(points) < 100:
        return None
    random, distances = np.random.default_rng(0), np.linalg.norm(points, axis=1)
    rows = np.flatnonzero(distances <= max(1, np.median(distances)))
    chances = np.ones(len(rows)) if contrasts is None else contrasts[rows].astype(np.float64) + 1e-3
    near, trusted = (
        points[random.choice(rows, 5 * SAMPLES, p=p)].astype(np.float64)
        for p in (None, chances / chances.sum())
    )

    a, b, c = trusted[random.integers(len(trusted), size=(3, TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    levels = (a * normals).sum(1)
    if cameras and _are_on_their_side(cameras, up):
        eyes = np.array([camera.position for camera in cameras])
        sides, least = np.sign(eyes @ normals.T - levels).mean(0), 0.8  # nearly all are above a ground
    else:
        sides, least = normals @ up, math.cos(math.radians(MOST_TILT))
    if not len(plausible := np.flatnonzero(np.abs(sides) > least)[:1500]):
        return None
    counts = (np.abs(trusted[:SAMPLES] @ normals[plausible].T - levels[plausible]) < THICKNESS).sum(0)
    sign = np.sign(sides[best := plausible[counts.argmax()]])
    ground, width = _refitted(Ground(sign * normals[best], sign * levels[best]), trusted)

    # A slice through a wall or a round thing holds about as much as any beneath it.
    held, *lower = (_share_at(ground, near, -depth * THICKNESS) for depth in (0, 4, 7))
    is_plane = (
        held > 3 * min(lower) and _share_at(ground, trusted, 0) >= LEAST_SHARE and width >= 3 * THICKNESS
    )
    return ground if is_plane else None


def _refitted(ground: Ground, points: np.ndarray) -> tuple[Ground, float]:
    """Climbs to where the points are densest, by Welsch's weights. Also gives their lesser spread on it."""
    for _ in range(REFITS):
        weights = np.exp(-np.square(ground.heights(points) / THICKNESS))
        variances, axes = np.linalg.eigh(np.cov(points.T, aweights=weights, bias=True))
        normal = axes[:, 0] * math.copysign(1, axes[:, 0] @ ground.normal)
        ground = Ground(normal, float(normal @ np.average(points, 0, weights)))
    return ground, math.sqrt(abs(variances[1]))


def _share_at(ground: Ground, points: np.ndarray, height: float) -> float:
    return float(np.mean(np.abs(ground.heights(points) - height) < THICKNESS))


def _are_on_their_side(cameras: Sequence[Camera], up: np.ndarray) -> bool:
    """Their tops do not point up, and not because they look straight down."""
    _, downs, forwards = np.median([up @ camera.world_from_camera[:3, :3] for camera in cameras], axis=0)
    return -downs < 0.3 and -forwards < 0.9
