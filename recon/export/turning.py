"""Turns a scene about the origin of its normalised frame."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera


def upright_turn(up: np.ndarray, viewpoint: np.ndarray, y_sign: int) -> np.ndarray:
    """(3, 3): takes `up` to y, of that sign, and `viewpoint` to the side that viewers start on."""
    axes = [[0, y_sign, 0], [0, 0, y_sign]]  # glTF is right-up-back, and a splat PLY right-down-front
    level = viewpoint - (viewpoint @ up) * up
    if np.linalg.norm(level) < 1e-6:
        return Rotation.align_vectors(axes[:1], [up])[0].as_matrix()
    return Rotation.align_vectors(axes, [up, level / np.linalg.norm(level)])[0].as_matrix()


def turned_camera(camera: Camera, turn: np.ndarray) -> Camera:
    pose = camera.world_from_camera.copy()
    pose[:3] = turn @ pose[:3]
    return replace(camera, world_from_camera=pose)
