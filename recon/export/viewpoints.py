"""Which cameras to look at a field through, judged by the depths that it really has."""

from collections.abc import Sequence

import numpy as np
import torch

from recon.data.camera import Camera, fitted
from recon.data.covering import covering
from recon.export.pictures import progress, spread
from recon.field.protocol import Field

PROBE_SIDE = 128
VIEWS_A_PLACE = 3  # views with a place in the middle of their picture, if the capture has as many


def typical_depths(field: Field, cameras: Sequence[Camera]) -> np.ndarray:
    """(cameras,): the median depth of what each sees, or NaN if that is nothing."""
    probes = (fitted(camera, PROBE_SIDE) for camera in progress(cameras, "Measuring depths"))
    depths = (field.render_surface(probe).depth for probe in probes)
    return np.array([float(depth[depth > 0].cpu().median()) for depth in depths])


def covering_numbers(field: Field, cameras: Sequence[Camera], usual: int) -> list[int]:
    """Up to `usual` of the cameras, evenly spaced, and as many more as it takes to show all of the field."""
    if len(cameras) <= usual:
        return list(range(len(cameras)))
    return covering(cameras, typical_depths(field, cameras), spread(len(cameras), usual), VIEWS_A_PLACE)


class Cones:
    """Around the cameras' pictures, to pass over those that cannot see a place."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        poses = np.array([camera.world_from_camera for camera in cameras])
        self._tips, self._axes = poses[:, :3, 3], poses[:, :3, 2]
        self._angles = 1.1 * np.arctan([_widest_slope(camera) for camera in cameras])

    def meeting(self, points: np.ndarray) -> np.ndarray:
        """The numbers of the cameras that may see the ball around these (N, 3) points."""
        low, high = points.min(0), points.max(0)
        offsets, radius = (low + high) / 2 - self._tips, np.linalg.norm(high - low) / 2
        distances = np.linalg.norm(offsets, axis=1).clip(1e-30)
        angles = np.arccos(((offsets * self._axes).sum(1) / distances).clip(-1, 1))
        spans = np.arcsin((radius / distances).clip(max=1))
        return np.flatnonzero((distances <= radius) | (angles <= self._angles + spans))


def _widest_slope(camera: Camera) -> float:
    corners = torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1]]) * torch.tensor([camera.width, camera.height])
    return float(camera.directions(corners)[:, :2].norm(dim=1).max())
