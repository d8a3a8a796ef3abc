"""The small physical model of what can be wrong with a photo. A row of zeros changes nothing."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from recon.calibration.recipe import RECIPE
from recon.data.camera import Camera, Lens

# The columns of a photo's row. Turns and shifts are in its camera's own axes.
TURN, SHIFT, POSE, LOG_GAIN = slice(0, 3), slice(3, 6), slice(0, 6), slice(6, 9)
# Those of its physical camera follow: log focal length, log aspect, centre, k1 and k2; vignette and shoulder.
LENS, RESPONSE = slice(9, 15), slice(15, 17)
FOCAL, VIGNETTE, SHOULDER = 9, 15, 16
PHOTO_COLUMNS, COLUMNS = 9, 17


def corrected_camera(camera: Camera, row: np.ndarray) -> Camera:
    if not (row[POSE].any() or row[LENS].any()):
        return camera
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.from_rotvec(row[TURN]).as_matrix(), row[SHIFT]
    focal, aspect, across, down, k1, k2 = row[LENS]
    own = camera.lens.coefficients or (0.0, 0.0)
    kind = "opencv" if camera.lens.kind == "pinhole" else camera.lens.kind
    return replace(
        camera,
        world_from_camera=camera.world_from_camera @ motion,
        fx=camera.fx * math.exp(focal + aspect),
        fy=camera.fy * math.exp(focal - aspect),
        cx=camera.cx + across * camera.fx,
        cy=camera.cy + down * camera.fy,
        lens=Lens(kind, (own[0] + k1, own[1] + k2, *own[2:])),
    )


def has_tone(row: np.ndarray) -> bool:
    return bool(row[LOG_GAIN].any() or row[VIGNETTE])


def undeveloped(color: Tensor, row: np.ndarray) -> Tensor:
    """A photo's colours (3, H, W) as the field should hold them."""
    return color * (-log_gains(color, row) * _response(color, row)).exp()


def developed(color: Tensor, row: np.ndarray) -> Tensor:
    """The inverse of `undeveloped`."""
    photo, gains = color, log_gains(color, row)
    for _ in range(4):
        photo = (color * (gains * _response(photo, row)).exp()).clamp(max=1)
    return photo


def _response(photo: Tensor, row: np.ndarray) -> Tensor:
    """How much of a change of exposure each value shows.

    A clipped one hides some of it. White hides all, so that skies and cut-outs stay white.
    """
    clipped = ((photo - RECIPE.clipped_from) / (1 - RECIPE.clipped_from)).clamp(min=0)
    return (1 - row[SHOULDER] * photo) * (1 - clipped * clipped.mean(0))


def log_gains(color: Tensor, row: np.ndarray) -> Tensor:
    """Under a power-law response, exposure multiplies the stored values. A shoulder spares the highlights."""
    falloff = falloffs(*color.shape[1:]).to(color)
    return color.new_tensor(row[LOG_GAIN])[:, None, None] + row[VIGNETTE] * falloff


@lru_cache(maxsize=4)
def falloffs(height: int, width: int) -> Tensor:
    """(H, W)."""
    centres = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
    return torch.from_numpy(falloff_at(centres, np.array([width, height]))).float()


def falloff_at(pixels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The squared distance from a photo's middle, in half diagonals, less its mean. Both are (..., 2)."""
    return np.square(2 * pixels - sizes).sum(-1) / np.square(sizes).sum(-1) - 1 / 3
