"""Turns a scene about the origin of its normalised frame."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera


def upright_turn(up: np.ndarray, viewpoint: np.ndarray) -> np.ndarray:
    """(3, 3): takes `up` to z, and `viewpoint` to the side of -y, where viewers start."""
    axes, level = [[0, 0, 1], [0, -1, 0]], viewpoint - (viewpoint @ up) * up
    if np.linalg.norm(level) < 1e-6:
        return Rotation.align_vectors(axes[:1], [up])[0].as_matrix()
    return Rotation.align_vectors(axes, [up, level / np.linalg.norm(level)])[0].as_matrix()


def turned_camera(camera: Camera, turn: np.ndarray) -> Camera:
    pose = camera.world_from_camera.copy()
    pose[:3] = turn @ pose[:3]
    return replace(camera, world_from_camera=pose)
