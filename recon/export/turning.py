"""Turns a scene about the origin of its normalised frame."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

from recon.data.camera import Camera
from recon.kernels.harmonics import harmonics
from recon.points import Gaussians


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


def turned_gaussians(gaussians: Gaussians, turn: np.ndarray) -> Gaussians:
    like = gaussians.means.new_tensor
    x, y, z, w = Rotation.from_matrix(turn).as_quat()
    product = like([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])  # with it on the left
    return replace(
        gaussians,
        means=gaussians.means @ like(turn).T,
        quaternions=gaussians.quaternions @ product.T,
        sh_rest=gaussians.sh_rest @ _harmonic_turn(turn).to(gaussians.sh_rest).T,
    )


def _harmonic_turn(turn: np.ndarray) -> torch.Tensor:
    """(15, 15). Turned harmonics are sums of the same harmonics, so a fit at any directions is exact."""
    directions = normalize(torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator()), dim=1)
    matrix = torch.linalg.lstsq(harmonics(directions @ torch.from_numpy(turn).T), harmonics(directions))[0]
    return matrix.where(matrix.abs() > 1e-9, 0)  # so that empty bands stay empty
