"""Finds the middle of a scene, its unit of length and its up direction."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from recon.data.camera import Camera
from recon.data.scene import Points, Similarity

MIN_SPREAD = 0.01  # the mean sin² between optical axes, about 6°, below which they meet nowhere in particular
BASELINES_AWAY = 4.0  # where parallel cameras are taken to look, when nothing else says
UNIT_LIMITS = 0.5, 1.5  # in typical depths
CLOSE_UP_LIMIT = 12  # the largest unit, in depths of the closest views, which near planes must not cut
WIDE = 1.5
LEAST_DESCENT = 0.3  # the sine of a ray's angle below the horizon
MEASURED_VIEWS, POINTS_A_VIEW, MOST_POINTS, CELLS = 128, 50, 200_000, 8
LEAST_TRAVEL, LONG_TRAVEL = 0.4**2 / 12, 4**2 / 12  # variances along tracks of 0.4 and 4 depths

DepthRange = tuple[float, float]


def fit_transform(cameras: list[Camera], depth_ranges: Sequence[DepthRange | None]) -> Similarity:
    """Centres on what the cameras look at. The unit is their mean distance from there, kept near the depth
    that they see: a long flight reaches far beyond that, and a turn on the spot hardly anywhere."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    origin = poses[:, :3, 3].mean(0)
    positions, axes = poses[:, :3, 3] - origin, poses[:, :3, 2]
    known = [bounds for bounds in depth_ranges if bounds]
    baseline = np.linalg.norm(positions, axis=1).mean()
    if baseline <= 1e-14 * np.abs(origin).max():  # one spot, up to rounding
        baseline = 0.0

    centre = _meeting_point(positions, axes) if baseline else None
    if known:
        near, far = np.median(known, axis=0)
        if centre is not None and not near / 2 < np.median(((centre - positions) * axes).sum(1)) < far * 2:
            centre = None
        depth = middle_depth((near, far))
    else:
        depth = BASELINES_AWAY * baseline or 1.0
    least = UNIT_LIMITS[0] * depth if known and centre is None else 0
    if centre is None:
        centre = depth * axes.mean(0)
    distance = np.linalg.norm(positions - centre, axis=1).mean()
    unit = max(distance if distance > 1e-3 * depth else depth, least)
    if known:
        unit = min(unit, UNIT_LIMITS[1] * depth, CLOSE_UP_LIMIT * closest_depth(known))
    return Similarity(origin + centre, 1 / unit)


def capture_radius(cameras: Sequence[Camera]) -> float:
    """The mean distance of normalised cameras from the origin, and at least 1, which it is in an orbit."""
    return max(round(float(np.linalg.norm([camera.position for camera in cameras], axis=1).mean()), 1), 1)


def is_wide(cameras: Sequence[Camera]) -> bool:
    """Whether normalised cameras reach well beyond what one of them sees, as a flight or a walk does."""
    return capture_radius(cameras) > WIDE


def all_look_down(cameras: Sequence[Camera], up: np.ndarray) -> bool:
    """Whether they show nothing but ground, as those of a survey flight do."""
    rays = (camera.resized(8, 8).rays()[1].numpy() for camera in cameras)
    return all((-some @ up > LEAST_DESCENT * np.linalg.norm(some, axis=2)).all() for some in rays)


def middle_depth(bounds: DepthRange) -> float:
    """Half way in disparity."""
    return 2 / (1 / bounds[0] + 1 / bounds[1])


def closest_depth(depth_ranges: Sequence[DepthRange | None]) -> float:
    """That of the third closest view, as a stray point may mislead two. Infinite if no view has one."""
    return max(sorted(middle_depth(bounds) for bounds in depth_ranges if bounds)[:3], default=math.inf)


def depth_range(depths: np.ndarray) -> DepthRange | None:
    """Of nearly all of those in front of the camera, if there are enough."""
    depths = depths[depths > 0]
    if len(depths) < 5:
        return None
    near, far = np.percentile(depths, [1, 99])
    return float(near), float(far)


def ranges_in_view(cameras: list[Camera], points: Points | None) -> list[DepthRange | None]:
    """For some of the cameras, from points without tracks. Those may be hidden, so it is only a rough idea.

    Each cell of a picture counts by its nearer points, or the far end of a street would outvote all else.
    """
    if not points:
        return []
    count = min(POINTS_A_VIEW * max(len(cameras), 10), MOST_POINTS, len(points))
    positions = points.positions[np.random.default_rng(0).choice(len(points), count, replace=False)]
    ranges = []
    for camera in cameras[:: math.ceil(len(cameras) / MEASURED_VIEWS)]:
        grid = camera.resized(CELLS, CELLS)
        places, ahead = grid.project(positions)
        seen = grid.contains(places) & (ahead > 0)
        cells, depths = (places[seen].long() * torch.tensor([1, CELLS])).sum(1).numpy(), ahead[seen].numpy()
        counts = np.unique(cells, return_counts=True)[1]
        fronts = depths[np.lexsort((depths, cells))][counts.cumsum() - counts + counts // 10]
        ranges.append(depth_range(fronts.repeat(counts.clip(max=5))))
    return ranges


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
        residuals = np.linalg.norm(np.einsum("nij,nj->ni", across, point - positions), axis=1)
        depths = ((point - positions) * axes).sum(1)
        typical = 2 * np.median(residuals) + 0.05 * np.median(np.abs(depths))
        weights = 1 / (1 + (residuals / (typical or 1.0)) ** 2)
    return point if np.mean(depths > residuals) > 0.6 else None


def estimate_up(cameras: list[Camera], depth_ranges: Sequence[DepthRange | None] = ()) -> np.ndarray:
    """From how the cameras are held or, where they all look down or one way, from how they fly."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    rights, ups = poses[:, :3, 0], -poses[:, :3, 1]
    # People tilt cameras but seldom roll them: the mean up axis, turned away from the right axes.
    mean = ups.mean(0) if np.linalg.norm(ups.mean(0)) > 1e-3 else ups[0]
    held = np.linalg.solve(rights.T @ rights / len(rights) + 0.02 * np.eye(3), mean)
    held /= np.linalg.norm(held)
    if converge(cameras) or held[2] > math.cos(math.radians(1)):  # as in a survey's frame
        return held
    if np.linalg.norm(ups.mean(0)) > 0.6:  # a few photos on their side are no change of heading
        poses = poses[ups @ ups[(ups @ mean).argmax()] > 0.5]
    depths = [middle_depth(bounds) for bounds in depth_ranges if bounds]
    flown = _flight_vertical(poses, float(np.median(depths)) if depths else math.inf)
    return held if flown is None else flown


def _flight_vertical(poses: np.ndarray, depth: float) -> np.ndarray | None:
    """A flight keeps its height, roll and pitch. So its right axes are level, and so is every change of its
    position and its other axes. This is the one direction that is square to them all, if there is one."""
    rights, downs, forwards, positions = poses[:, :3].transpose(2, 0, 1)
    level = np.vstack([rights, *(rows - rows.mean(0) for rows in (downs, forwards, positions / depth))])
    moments = level.T @ level / len(poses)
    (least, second, most), axes = np.linalg.eigh(moments)
    upwards = -(downs + 0.3 * forwards).mean(0)
    if second > max(LEAST_TRAVEL, 20 * least):
        return axes[:, 0] * math.copysign(1, axes[:, 0] @ upwards)
    # One long line, flown sideways, fits any pitch. It is a flight if the input's z could be its vertical.
    is_line = most > 1 + LONG_TRAVEL and moments[2, 2] < LEAST_TRAVEL and upwards[2] > 0.2
    return np.array([0.0, 0.0, 1.0]) if is_line else None
