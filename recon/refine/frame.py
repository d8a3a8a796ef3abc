"""Holds the frame in place: photos alone cannot tell where the whole scene is, nor how large or bright."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera
from recon.refine.optics import LOG_GAIN, SHIFT, TURN


def anchored(rows: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """The same corrections, less the turn, shift, scaling and gain that all of them share."""
    poses = np.stack([camera.world_from_camera for camera in cameras])
    given, places = Rotation.from_matrix(poses[:, :3, :3]), poses[:, :3, 3]
    turned, shifted = given * Rotation.from_rotvec(rows[:, TURN]), places + given.apply(rows[:, SHIFT])
    back = (given * turned.inv()).mean()
    places, shifted = places - places.mean(0), back.apply(shifted - shifted.mean(0))
    scale = np.sqrt((np.square(places).sum() + 1e-9) / (np.square(shifted).sum() + 1e-9))
    result = rows.copy()
    if rows[:, TURN].any():
        result[:, TURN] = (given.inv() * back * turned).as_rotvec()
        result[:, SHIFT] = given.inv().apply(scale * shifted - places)
    result[:, LOG_GAIN] -= rows[:, LOG_GAIN].mean(0)
    return result
