"""LLFF's `poses_bounds.npy`: a row for each photo in order of name, of a 3 × 5 matrix and two depths."""

import logging
from pathlib import Path

import numpy as np

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import Capture, Shot, blaming, rigid_pose
from recon.data.files import Finder, photo_folders, photos_in
from recon.errors import InputError

log = logging.getLogger(__name__)


def read(path: Path) -> Capture | None:
    root = path.parent if path.name == "poses_bounds.npy" else path
    if not (source := Finder().file(root, "poses_bounds.npy")):
        return None
    rows = _read_rows(source)
    listings = {folder: photos_in(folder) for folder in photo_folders(root)}
    photos = next((photos for photos in listings.values() if len(photos) == len(rows)), None)
    if photos is None:
        counts = ", ".join(f"{folder} has {len(photos)}" for folder, photos in listings.items())
        raise InputError(
            f"{source} has poses for {len(rows)} photos, but {counts or f'{root} has no `images` folder'}. "
            "LLFF pairs them by order alone, so restore the missing photos or remove the extra ones."
        )
    largest = next(listed for listed in listings.values() if listed)
    if largest is not photos:
        log.warning(
            f"Using {photos[0].parent}, as {largest[0].parent} has {len(largest)} photos, not {len(rows)}"
        )
    shots = []
    for row, photo in zip(rows, photos, strict=True):
        with blaming(f"{source}, the row of {photo.name}"):
            shots.append(_shot(row, photo))
    return Capture(root, source, shots)


def _read_rows(source: Path) -> np.ndarray:
    rows = limits.map_array(source)
    if rows.ndim != 2 or rows.shape[1] != 17 or not len(rows) or rows.dtype.kind != "f":
        raise InputError(f"{source} holds {rows.dtype} {rows.shape}, not floats (N, 17). Export it again.")
    limits.check_count(len(rows), limits.MAX_VIEWS, "poses", source)
    return np.array(rows, dtype=np.float64)


def _shot(row: np.ndarray, photo: Path) -> Shot:
    down, right, backward, position, (height, width, focal) = row[:15].reshape(3, 5).T
    pose = rigid_pose(np.column_stack([right, down, -backward, position]))
    near, far = map(float, row[15:])
    if not (near <= far and 0 < far < 1e30):
        raise InputError(f"the depth bounds {near} and {far} are not a near and a far distance")
    camera = Camera(round(width), round(height), focal, focal, width / 2, height / 2, pose)
    return Shot(photo, camera, depth_range=(near if near > 0 else far / 100, far))
