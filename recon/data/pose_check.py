"""Catches poses that are valid matrices but cannot be right, as another tool's conventions give."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.data.camera import Camera
from recon.data.capture import OPENGL_AXES
from recon.data.normalise import converge
from recon.data.scene import Points
from recon.errors import InputError

log = logging.getLogger(__name__)

OTHER_AXES = (
    "the poses use the other camera axes, OpenCV's for OpenGL's or the reverse. "
    "Negate the second and third column of each world-from-camera matrix"
)
MISTAKES = {
    OTHER_AXES: lambda pose: pose @ OPENGL_AXES,
    "the poses are inverted: camera from world for world from camera, or the reverse. Invert each": (
        lambda pose: np.linalg.inv(pose @ OPENGL_AXES) @ OPENGL_AXES
    ),
    "the poses are inverted. Invert each": np.linalg.inv,
    "the poses are camera-from-world matrices with OpenCV's axes. Invert each, and then negate its second "
    "and third column": lambda pose: np.linalg.inv(pose @ OPENGL_AXES),
}
SAMPLED_CAMERAS, SAMPLED_POINTS = 32, 4000
FEWEST_POINTS = 20
METRES_A_DEGREE = 111_320
MOST_DEGREES = 0.2  # across a capture: some 20 km


def check_poses(cameras: list[Camera], points: Points | None, source: Path) -> None:
    if (not points or points.track_length is None) and _are_in_degrees(cameras):
        raise InputError(
            f"The cameras' positions in {source} look like longitude and latitude in degrees, with a height: "
            f"the first is {tuple(cameras[0].position.round(7).tolist())}. Export them in metres, in a local "
            "or projected system such as UTM, or set scene.format to `photos` to estimate poses. If they are "
            "lengths after all, move the origin to the first camera."
        )
    cameras = cameras[:: math.ceil(len(cameras) / SAMPLED_CAMERAS)]

    def corrected(mistake: str) -> list[Camera]:
        poses = (MISTAKES[mistake](camera.world_from_camera) for camera in cameras)
        return [replace(camera, world_from_camera=pose) for camera, pose in zip(cameras, poses, strict=True)]

    if points and len(points) >= FEWEST_POINTS and np.mean(_shares_in_view(cameras, points) > 0) < 0.1:
        facts = f"The cameras in {source} have none of the {len(points):,} initial points in view"
        shares = {
            mistake: np.quantile(_shares_in_view(corrected(mistake), points), 0.25) for mistake in MISTAKES
        }
        if max(shares.values()) > 0:
            raise InputError(f"{facts}. Most likely {max(shares, key=shares.__getitem__)}.")
        log.warning(f"{facts}. Check that the points are in the same coordinates as the poses.")
    elif (not points or points.track_length is None) and converge(corrected(OTHER_AXES)):
        log.warning(
            f"The cameras in {source} all look away from one spot. Unless that is meant, {OTHER_AXES}."
        )


def _are_in_degrees(cameras: list[Camera]) -> bool:
    """Two coordinates lie on the globe and hardly change. The third changes far more, or not at all."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    positions, axes = poses[:, :3, 3], poses[:, :3, 2]
    extents, offsets = np.ptp(positions, axis=0), positions - positions.mean(0)
    for height in range(3):  # converters swap axes
        across = [axis for axis in range(3) if axis != height]
        extent, (less, more) = extents[across].max(), np.sort(np.abs(positions[0, across]))
        on_globe = 20 * extent < less <= 90 and max(1, 100 * extent) < more <= 360
        if not (on_globe and 1 / METRES_A_DEGREE < extent < MOST_DEGREES):
            continue
        if 0.01 * extent < extents[height] < 10 * extent:
            continue
        is_path = (offsets[1:] * offsets[:-1]).sum(0) > 0.4 * np.square(offsets).sum(0)
        if is_path[height] and not is_path[across].any() and np.abs(axes.mean(0)).max() > 0.5:
            continue  # a camera that wobbles along a straight line
        if not converge(cameras):
            return True
        for longitude, latitude in (across, across[::-1]):
            metres = offsets.copy()
            metres[:, across] *= METRES_A_DEGREE
            metres[:, longitude] *= math.cos(math.radians(positions[0, latitude]))
            if 2 * _aiming_error(metres, axes) + 0.01 < _aiming_error(offsets, axes):
                return True
    return False


def _aiming_error(positions: np.ndarray, axes: np.ndarray) -> float:
    """How far the optical axes typically pass from their nearest point, as a share of its distance."""
    across = np.eye(3) - axes[:, :, None] * axes[:, None, :]
    point = np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, positions), rcond=None)[0]
    residuals = np.linalg.norm(np.einsum("nij,nj->ni", across, point - positions), axis=1)
    return float(np.median(residuals) / np.linalg.norm(point - positions, axis=1).mean())


def _shares_in_view(cameras: list[Camera], points: Points) -> np.ndarray:
    positions = points.positions[:: math.ceil(len(points) / SAMPLED_POINTS)]
    return np.array([len(camera.depths_in_view(positions)) for camera in cameras]) / len(positions)
