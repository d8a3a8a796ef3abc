"""Record3D's "EXR + JPG" export, or an unzipped `.r3d`. Frame n has pose n, with OpenGL axes."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import (
    OPENGL_AXES,
    Capture,
    DepthFile,
    Shot,
    blaming,
    number,
    quaternion_pose,
    report_missing,
)
from recon.data.files import Finder, photos_in
from recon.errors import InputError


def read(path: Path) -> Capture | None:
    finder = Finder()
    source = finder.first(path, ["metadata.json", "metadata"])
    photos = photos_in(path / "rgbd") or photos_in(path / "rgb")
    if not (source and photos and isinstance(document := limits.read_json(source), dict) and "K" in document):
        return None
    with blaming(source):
        cameras = _cameras(document)
    by_number = {int(photo.stem): photo for photo in photos if photo.stem.isdecimal()}
    found = [by_number.get(index) for index in range(len(cameras))]
    report_missing(source, [f"{index}.jpg" for index in range(len(cameras))], found)
    shots = []
    for camera, photo in zip(cameras, found, strict=True):
        if photo:
            depth = finder.first(path, [f"rgbd/{photo.stem}.depth", f"depth/{photo.stem}.exr"])
            confidence = finder.file(photo.parent, f"{photo.stem}.conf")
            shots.append(Shot(photo, camera, depth=DepthFile(depth, 1.0, confidence) if depth else None))
    return Capture(path, source, shots)


def _cameras(document: dict[str, Any]) -> list[Camera]:
    if not document.get("poses"):
        raise InputError("it has no poses, as with the front camera. Estimate them with `recon poses rgb/`.")
    poses = _rows(document["poses"], 7, "poses")  # x y z w, and a position
    limits.check_count(len(poses), limits.MAX_VIEWS, "poses", "it")
    if len(document.get("perFrameIntrinsicCoeffs") or ()) == len(poses):
        intrinsics = _rows(document["perFrameIntrinsicCoeffs"], 4, "perFrameIntrinsicCoeffs")
    else:
        intrinsics = _rows([document["K"]], 9, "K")[:, [0, 4, 6, 7]].repeat(len(poses), 0)  # column-major
    width, height = round(number(document, "w")), round(number(document, "h"))
    return [
        Camera(width, height, fx, fy, cx, cy, quaternion_pose(np.roll(pose[:4], 1), pose[4:]) @ OPENGL_AXES)
        for pose, (fx, fy, cx, cy) in zip(poses, intrinsics, strict=True)
    ]


def _rows(values: Any, length: int, key: str) -> np.ndarray:
    if not isinstance(values, list) or not all(
        isinstance(row, list) and len(row) == length for row in values
    ):
        raise InputError(f"`{key}` must have {length} numbers a row")
    return np.array([[number({key: value}, key, np.nan) for value in row] for row in values])
