"""The demo's true shape: depth maps, and a cloud of the surface that its cameras see."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from recon.demo.tracer import Tracer

DEPTH_UNIT = 1e-3  # nerfstudio's: millimetres, where poses are in metres
RAYS_A_SIDE = 2  # of each pixel, for the cloud


def write_depth(tracer: Tracer, pose: np.ndarray, focal: float, size: int, path: Path) -> None:
    """A 16-bit PNG of the camera z at each pixel's centre, and 0 where it hits nothing."""
    depths = (pose[:3, 3] - tracer.hits(pose, focal, size)) @ pose[:3, 2]
    Image.fromarray(np.nan_to_num(depths / DEPTH_UNIT).round().astype(np.uint16)).save(path)


def seen_surface(
    tracer: Tracer, poses: Iterable[np.ndarray], focal: float, size: int, spacing: float
) -> np.ndarray:
    """(N, 3): one exact point of the surface in each cube of side `spacing` that a camera sees into."""
    found = []
    for pose in poses:
        hits = tracer.hits(pose, RAYS_A_SIDE * focal, RAYS_A_SIDE * size)
        found.append(_thinned(hits[np.isfinite(hits[..., 0])], spacing))
    return _thinned(np.concatenate(found), spacing)


def _thinned(points: np.ndarray, spacing: float) -> np.ndarray:
    cubes = (points / spacing).round().astype(np.int64)  # centred on the table top, which is at 0
    cubes -= cubes.min(0)
    return points[np.unique(np.ravel_multi_index(tuple(cubes.T), cubes.max(0) + 1), return_index=True)[1]]


def write_cloud(points: np.ndarray, path: Path) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [*(f"property float {axis}" for axis in "xyz"), "end_header", ""]
    path.write_bytes("\n".join(header).encode("ascii") + points.astype("<f4").tobytes())
