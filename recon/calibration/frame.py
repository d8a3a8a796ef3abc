"""Holds the frame in place: photos alone cannot tell where the whole scene is, nor how large."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from recon.calibration.optics import SHIFT, TURN
from recon.data.camera import Camera


def anchored(rows: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """The same corrections, less the turn, shift and scaling that all of them share."""
    poses = np.stack([camera.world_from_camera for camera in cameras])
    given, places = Rotation.from_matrix(poses[:, :3, :3]), poses[:, :3, 3]
    turned, shifted = given * Rotation.from_rotvec(rows[:, TURN]), places + given.apply(rows[:, SHIFT])
    back = (given * turned.inv()).mean()
    places, shifted = places - places.mean(0), back.apply(shifted - shifted.mean(0))
    scale = np.sqrt((np.square(places).sum() + 1e-9) / (np.square(shifted).sum() + 1e-9))
    result = rows.copy()
    result[:, TURN] = (given.inv() * back * turned).as_rotvec()
    result[:, SHIFT] = given.inv().apply(scale * shifted - places)
    return result
