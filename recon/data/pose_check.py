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


def check_poses(cameras: list[Camera], points: Points | None, source: Path) -> None:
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


def _shares_in_view(cameras: list[Camera], points: Points) -> np.ndarray:
    positions = points.positions[:: math.ceil(len(points) / SAMPLED_POINTS)]
    return np.array([len(camera.depths_in_view(positions)) for camera in cameras]) / len(positions)
