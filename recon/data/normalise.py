"""Finds the middle of a scene, its size and its up direction from the cameras."""

import numpy as np

from recon.data.camera import Camera
from recon.data.scene import Similarity

MIN_SPREAD = 0.01  # the mean sin² between optical axes, about 6°, below which they meet nowhere in particular
BASELINES_AWAY = 4.0  # where parallel cameras are taken to look, when nothing else says


def fit_transform(cameras: list[Camera], depth_ranges: list[tuple[float, float] | None]) -> Similarity:
    """Centres on what the cameras look at, and puts them at a mean distance of 1 from it."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    origin = poses[:, :3, 3].mean(0)
    positions, axes = poses[:, :3, 3] - origin, poses[:, :3, 2]
    known = np.array([bounds for bounds in depth_ranges if bounds]).reshape(-1, 2)
    baseline = np.linalg.norm(positions, axis=1).mean()
    if baseline <= 1e-14 * np.abs(origin).max():  # one spot, up to rounding
        baseline = 0.0

    centre = _meeting_point(positions, axes) if baseline else None
    if len(known):
        near, far = np.median(known, axis=0)
        if centre is not None and not near / 2 < np.median(((centre - positions) * axes).sum(1)) < far * 2:
            centre = None
        depth = 2 / (1 / near + 1 / far)  # half way in disparity
    else:
        depth = BASELINES_AWAY * baseline or 1.0
    if centre is None:
        centre = depth * axes.mean(0)
    distance = np.linalg.norm(positions - centre, axis=1).mean()
    return Similarity(origin + centre, 1 / (distance if distance > 1e-3 * depth else depth))


def depth_range(depths: np.ndarray) -> tuple[float, float] | None:
    """Of nearly all of those in front of the camera, if there are enough."""
    depths = depths[depths > 0]
    if len(depths) < 5:
        return None
    near, far = np.percentile(depths, [1, 99])
    return float(near), float(far)


def converge(cameras: list[Camera]) -> bool:
    """Whether three or more cameras look at one spot from around it."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    positions = poses[:, :3, 3] - poses[0, :3, 3]
    return len(cameras) > 2 and positions.any() and _meeting_point(positions, poses[:, :3, 2]) is not None


def _meeting_point(positions: np.ndarray, axes: np.ndarray) -> np.ndarray | None:
    """The point nearest to the optical axes, if they converge in front of most cameras."""
    across = np.eye(3) - axes[:, :, None] * axes[:, None, :]
    weights = np.ones(len(axes))
    for _ in range(10):  # Cauchy weights, so that cameras which look elsewhere count for little
        weighted = across * (weights / weights.sum())[:, None, None]
        if np.linalg.eigvalsh(weighted.sum(0))[0] < MIN_SPREAD:
            return None
        point = np.linalg.solve(weighted.sum(0), np.einsum("nij,nj->i", weighted, positions))
        misses = np.linalg.norm(np.einsum("nij,nj->ni", across, point - positions), axis=1)
        depths = ((point - positions) * axes).sum(1)
        typical = 2 * np.median(misses) + 0.05 * np.median(np.abs(depths))
        weights = 1 / (1 + (misses / (typical or 1.0)) ** 2)
    return point if np.mean(depths > misses) > 0.6 else None


def estimate_up(cameras: list[Camera]) -> np.ndarray:
    """People tilt cameras but seldom roll them: the mean up axis, turned away from the right axes."""
    rotations = np.array([camera.world_from_camera[:3, :3] for camera in cameras])
    rights, ups = rotations[:, :, 0], -rotations[:, :, 1]
    mean = ups.mean(0) if np.linalg.norm(ups.mean(0)) > 1e-3 else ups[0]
    up = np.linalg.solve(rights.T @ rights / len(rights) + 0.02 * np.eye(3), mean)
    return up / np.linalg.norm(up)
