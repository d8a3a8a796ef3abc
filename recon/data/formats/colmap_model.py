"""A COLMAP sparse model, whether it was stored as text or as binary."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from recon.data.camera import Camera, Lens
from recon.errors import InputError

# Each model's parameters, in COLMAP's order.
PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
}


@dataclass(frozen=True, eq=False)
class PosedImage:
    name: str
    camera_id: int
    wxyz: np.ndarray  # with `translation`, camera from world
    translation: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    cameras: dict[int, Camera]  # at the origin
    images: dict[int, PosedImage]
    points: np.ndarray  # (N, 7): x y z, r g b from 0 to 255, error
    sightings: np.ndarray  # (M, 2) int64: a row of `points`, and the id of an image that sees it


def sightings(track_lengths: Sequence[int], image_ids: Sequence[int]) -> np.ndarray:
    """From each point's track, laid end to end."""
    rows = np.repeat(np.arange(len(track_lengths)), np.asarray(track_lengths, np.int64))
    return np.column_stack([rows, np.asarray(image_ids, np.int64)])


def unposed_camera(model: str, width: int, height: int, parameters: list[float]) -> Camera:
    if model not in PARAMETERS:
        raise InputError(
            f"the camera model {model[:40]} is not one of {', '.join(PARAMETERS)}; "
            "`colmap image_undistorter` converts a scene to PINHOLE"
        )
    names = PARAMETERS[model].split()
    if len(parameters) != len(names):
        raise InputError(f"a {model} camera has {len(names)} parameters, not {len(parameters)}")
    fx, fy, cx, cy, *coefficients = [parameters[0], *parameters] if names[0] == "f" else parameters
    lens = Lens("fisheye" if "FISHEYE" in model else "opencv", tuple(coefficients))
    return Camera(width, height, fx, fy, cx, cy, np.eye(4), lens)


def import_pycolmap() -> ModuleType:
    """Late, since it is slow, and after zlib: pycolmap 4.2.1 loaded first makes Pillow's PNG writer abort."""
    import zlib  # noqa: F401, I001
    import pycolmap

    return pycolmap
