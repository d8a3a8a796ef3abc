"""What a similarity does to the parts of a Gaussian."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import normalize

from recon.errors import InputError
from recon.kernels.harmonics import harmonics

ROUNDING = 2e-3  # of a matrix that was typed with three decimals


def affine_matrix(matrix: ArrayLike | Tensor) -> np.ndarray:
    """(3, 4) float64."""
    given = np.array(matrix.tolist() if isinstance(matrix, Tensor) else matrix, np.float64)
    if given.shape not in ((4, 4), (3, 4), (3, 3)) or not np.isfinite(given).all():
        raise InputError(f"The matrix must be finite and 4 × 4, 3 × 4 or 3 × 3. Its shape is {given.shape}.")
    whole = np.eye(4)
    whole[: len(given), : given.shape[1]] = given
    if not np.allclose(whole[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(
            f"The matrix's last row is {whole[3].tolist()}, and must be [0, 0, 0, 1]. "
            "If that row holds the shift, transpose the matrix."
        )
    return whole[:3]


def scale_and_turn(linear: np.ndarray) -> tuple[float, np.ndarray]:
    """The factor and the orthogonal matrix that make up a (3, 3) one."""
    left, scales, right = np.linalg.svd(linear)
    if scales[2] <= (1 - ROUNDING) * scales[0]:
        raise InputError(
            f"The matrix shears or stretches: it scales by {scales[2]:.4g} to {scales[0]:.4g}. "
            "It may only turn, mirror, shift, and scale all directions alike."
        )
    return float(scales.mean()), left @ right


def quaternion_rotation(turn: np.ndarray) -> Tensor:
    """(4, 4), for wxyz. A mirror is a rotation and a flip of all three axes, which changes no Gaussian."""
    x, y, z, w = Rotation.from_matrix(turn * np.sign(np.linalg.det(turn))).as_quat()
    return torch.from_numpy(np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]))


def harmonic_rotation(turn: np.ndarray) -> Tensor:
    """(15, 15). Turned harmonics are sums of the same harmonics, so a fit at any directions is exact."""
    directions = normalize(torch.from_numpy(np.random.default_rng(0).normal(size=(64, 3))), dim=1)
    matrix = torch.linalg.lstsq(harmonics(directions @ torch.from_numpy(turn).T), harmonics(directions))[0]
    return matrix.where(matrix.abs() > 1e-9, 0)  # so that empty bands stay empty
