"""What a reader returns: the capture as its files state it, in its own frame and at its own sizes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from recon.data.camera import Camera
from recon.data.scene import DepthKind, Points
from recon.errors import InputError

log = logging.getLogger(__name__)

OPENGL_AXES = np.diag([1.0, -1.0, -1.0, 1.0])  # x right, y up, z backward
ESTIMATE = "To estimate poses from the photos instead, set scene.format to `photos`."


class NoPhotosError(InputError):
    """The cameras were read, but there are none, or none of their photos is there."""


@dataclass(frozen=True)
class DepthFile:
    path: Path
    unit: float | None = None  # the length of a stored 1 in the poses' unit, if the format says
    confidence: Path | None = None
    kind: DepthKind = "metric"
    nbytes: int = 0  # once decoded


@dataclass(frozen=True, eq=False)
class Shot:
    photo: Path
    camera: Camera
    is_test: bool = False
    mask: Path | None = None
    depth_range: tuple[float, float] | None = None
    observed: np.ndarray | None = None  # the rows of the capture's points that it sees, each once
    depth: DepthFile | None = None
    rim: float = 0.0  # a border of the photo to ignore, as a share of its long side
    original: Path | None = None  # the user's file, where `photo` is an upright copy of it
    distorted: Camera | None = None  # its intrinsics before it was undistorted
    mask_is_empty: bool = False  # rather than ignored
    mask_is_inverted: bool = False  # white marks the masked pixels
    alpha_is_ignored: bool = False  # rather than empty
    carrier: np.ndarray | None = None  # (h, w) bool: what moves with a 360° camera
    panorama: "Shot | None" = None  # that it is cut from
    face: str = ""  # of the cube around that panorama

    @property
    def source(self) -> Path:
        """The photo that masks and depth maps are named after."""
        return self.original or self.photo


@dataclass(frozen=True, eq=False)
class Capture:
    root: Path  # the folder in which to look for masks and depth
    source: Path  # the file that holds the cameras
    shots: list[Shot]
    points: Points | None = None
    notes: list[str] = field(default_factory=list)
    origin: tuple[float, ...] | None = None  # as in `Similarity`


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Says in which file, and where in it, a value was wrong. A bare clause gains a cure."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        cure = "" if str(error).endswith(".") else ". Correct it or export it again."
        raise InputError(f"{where}: {error}{cure}") from error


def rigid_pose(matrix: Any) -> np.ndarray:
    """A 3 × 4 or 4 × 4 pose as an exact 4 × 4 one. Exporters round rotations, and some scale them."""
    try:
        values = np.array(matrix, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError("the pose is not a matrix of numbers") from error
    if values.shape not in ((3, 4), (4, 4)):
        raise InputError(f"the pose has the shape {values.shape}, not 4 × 4 or 3 × 4")
    if not (np.abs(values) < 1e30).all():
        raise InputError("the pose holds NaN or infinity")
    left, scales, right = np.linalg.svd(values[:3, :3])
    if scales[2] <= 1e-6 * scales[0]:
        raise InputError("the pose is singular")
    if len(values) == 4 and np.abs(values[3, :3]).max() > 1e-4:
        raise InputError("the pose's last row is not 0 0 0 1, so it may be transposed")
    if scales[2] < 0.95 * scales[0] or np.linalg.det(left @ right) < 0:
        raise InputError("the pose is sheared or mirrored, and so not a rotation")
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = left @ right, values[:3, 3]
    return pose


def quaternion_pose(wxyz: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """4 × 4, from a quaternion of any length."""
    if not (np.abs([*wxyz, *translation]) < 1e30).all():
        raise InputError("the pose holds NaN or infinity")
    if (norm := wxyz @ wxyz) < 1e-12:
        raise InputError("the pose is singular: its quaternion is zero")
    w, x, y, z = wxyz
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = np.eye(3) + 2 / norm * (w * cross + cross @ cross), translation
    return pose


def number(values: Mapping[str, Any], key: str, default: float = 0.0) -> float:
    if (value := values.get(key)) is None:
        return default
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"`{key}` must be a number, not {str(value)[:40]!r}") from None


def report_missing(source: Path, names: Sequence[str], found: Sequence[Path | None]) -> None:
    """One warning for all the photos that `source` lists and the disk lacks."""
    missing = [name for name, path in zip(names, found, strict=True) if path is None]
    if not names:
        raise NoPhotosError(
            f"{source} lists no images. Export it again, or estimate poses with `recon poses`."
        )
    if len(missing) == len(names):
        raise NoPhotosError(
            f"None of the {len(names)} images that {source} lists was found ({some(missing)}). "
            "Add them to the capture's folder, or correct the names."
        )
    if missing:
        log.warning(
            f"Skipping {len(missing)} of {len(names)} frames in {source}, which have no file: {some(missing)}"
        )


def some(names: Sequence[object], count: int = 3) -> str:
    return ", ".join(map(str, names[:count])) + (", ..." if len(names) > count else "")
