"""COLMAP scenes: finds the model and its photos, and joins cameras, images and points by id."""

import logging
import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array

from recon.data.camera import Camera
from recon.data.capture import Capture, Shot, blaming, report_missing, rigid_pose
from recon.data.files import Finder, entries, photo_folders
from recon.data.formats import colmap_binary, colmap_text
from recon.data.formats.colmap_model import Model, PosedImage
from recon.data.scene import Points
from recon.errors import InputError

log = logging.getLogger(__name__)

MODEL_PLACES = ("sparse", "colmap/sparse", "colmap", "dense/sparse")
STORAGES = {".bin": colmap_binary, ".txt": colmap_text}


def read(path: Path) -> Capture | None:
    places = [path / place for place in MODEL_PLACES]
    folders = [path, *(folder for place in places for folder in (place, *entries(place)))]
    # A model that lacks files is still taken for one, so that the missing file is named.
    sources = _models(folders, files_present=2) or _models(folders[1:], files_present=1)
    if not sources:
        return None
    source, notes = sources[0], []
    if len(sources) > 1:
        sizes = {file: STORAGES[file.suffix].count_images(file.parent) for file in sources}
        source = max(sources, key=lambda file: (sizes[file], file.suffix == ".bin"))
        others = ", ".join(f"{file.parent} ({sizes[file]})" for file in sources if file != source)
        notes.append(f"That is the largest model, with {sizes[source]} images. Not used: {others}")
    root = path
    if source.parent == path and not photo_folders(path):  # the path is the model itself
        root = next((above for above in path.absolute().parents[:3] if photo_folders(above)), path)
    folders = [*photo_folders(root), source.parent.parent / "images", root / "input", root]
    return Capture(root, source, *_read_model(source, folders), notes)


def _read_model(source: Path, folders: list[Path]) -> tuple[list[Shot], Points | None]:
    """`source` is the model's `images.bin` or `images.txt`; the photos are in one of `folders`."""
    model = STORAGES[source.suffix].read_model(source.parent)
    names = [image.name for image in model.images.values()]
    photos = Finder().photos(folders, names)
    report_missing(source, names, photos)
    points, observed = _points(model, source.with_stem("points3D"))
    shots = []
    for (image_id, image), photo in zip(model.images.items(), photos, strict=True):
        if photo is None:
            continue
        if image.camera_id not in model.cameras:
            raise InputError(
                f"{source.with_stem('cameras')} lacks camera {image.camera_id}, which {source.name} "
                f"gives for {image.name}. Copy or export the model again."
            )
        with blaming(f"{source}, image {image.name}"):
            camera = _posed(model.cameras[image.camera_id], image)
        shots.append(Shot(photo, camera, observed=observed.get(image_id)))
    return shots, points


def _models(folders: list[Path], files_present: int) -> list[Path]:
    """The `images` file of each folder that has that many of a model's three files, binary first."""
    found: dict[Path, Path] = {}
    for folder, suffix in product(folders, STORAGES):
        files = (folder / f"{name}{suffix}" for name in ("cameras", "images", "points3D"))
        if sum(map(os.path.isfile, files)) >= files_present:
            found.setdefault(folder, folder / f"images{suffix}")
    return list(found.values())


def _posed(camera: Camera, image: PosedImage) -> Camera:
    if not (np.abs([*image.wxyz, *image.translation]) < 1e30).all():
        raise InputError("the pose holds NaN or infinity")
    w, (x, y, z) = image.wxyz[0], image.wxyz[1:]
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    if (norm := image.wxyz @ image.wxyz) < 1e-12:
        raise InputError("the pose is singular: its quaternion is zero")
    rotation = np.eye(3) + 2 / norm * (w * cross + cross @ cross)
    pose = rigid_pose(np.column_stack([rotation.T, -rotation.T @ image.translation]))
    return replace(camera, world_from_camera=pose)


def _points(model: Model, source: Path) -> tuple[Points | None, dict[int, np.ndarray]]:
    """The points, and the rows of them that each image sees."""
    finite = (np.abs(model.points[:, :6]) < 1e30).all(1)
    if not finite.all():
        log.warning(
            f"Skipping {(~finite).sum()} of {len(finite)} points in {source}, which hold NaN or infinity"
        )
    if not finite.any():
        log.warning(f"{source} holds no points, or is absent: starting without points")
        return None, {}
    rows, image_ids = model.sightings[finite[model.sightings[:, 0]]].T
    ids, columns = np.unique(image_ids, return_inverse=True)
    table = torch.from_numpy(model.points[finite])
    # Building this merges the sightings of a point that one image has twice.
    seen = csr_array((np.ones(len(rows)), (columns, (finite.cumsum() - 1)[rows])), (len(ids), len(table)))
    track_length = torch.from_numpy(np.bincount(seen.indices, minlength=len(table))).float()
    errors = table[:, 6].float()
    measured = errors.isfinite() & (errors >= 0)  # COLMAP stores -1 where it has none
    points = Points(
        table[:, :3].contiguous(),
        (table[:, 3:6] / 255).clamp(0, 1).float(),
        track_length if len(ids) else None,
        errors.where(measured, errors[measured].median()) if measured.any() else None,
    )
    observed = dict(zip(ids.tolist(), np.split(seen.indices, seen.indptr[1:-1]), strict=False))
    return points, {key: observed.get(key, seen.indices[:0]) for key in model.images} if observed else {}
