"""Polycam's raw export: for each photo in `keyframes/`, a JSON camera with OpenGL axes, and depth in mm."""

from pathlib import Path

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import (
    OPENGL_AXES,
    Capture,
    DepthFile,
    Shot,
    blaming,
    number,
    report_missing,
    rigid_pose,
)
from recon.data.files import Finder, entries
from recon.errors import InputError

BLACK_RIM = 0.015  # of the long side: what undistorting may leave around a corrected photo
POSE = [f"t_{row}{column}" for row in range(3) for column in range(4)]
KEYS = ("width", "height", "fx", "fy", "cx", "cy", *POSE)


def read(path: Path) -> Capture | None:
    root = path if path.name == "keyframes" else path / "keyframes"
    corrected = all(entries(root / f"corrected_{things}") for things in ("cameras", "images"))
    source, folder = (root / ("corrected_" * corrected + things) for things in ("cameras", "images"))
    if not (files := [file for file in entries(source) if file.suffix.lower() == ".json"]):
        return None
    limits.check_count(len(files), limits.MAX_VIEWS, "cameras", source)
    finder, names = Finder(), [file.stem for file in files]
    photos = finder.photos([folder], names)
    report_missing(source, names, photos)
    shots = []
    for file, photo in zip(files, photos, strict=True):
        if photo:
            depth = finder.file(root / "depth", f"{file.stem}.png")
            shots.append(
                Shot(
                    photo, _camera(file), depth=DepthFile(depth) if depth else None, rim=BLACK_RIM * corrected
                )
            )
    return Capture(root, source, shots)


def _camera(file: Path) -> Camera:
    values = limits.read_json(file)
    with blaming(file):
        if missing := [key for key in KEYS if not isinstance(values, dict) or values.get(key) is None]:
            raise InputError(f"there is no `{missing[0]}`")
        width, height, fx, fy, cx, cy, *pose = (number(values, key) for key in KEYS)
        matrix = rigid_pose([pose[:4], pose[4:8], pose[8:]]) @ OPENGL_AXES
        return Camera(round(width), round(height), fx, fy, cx, cy, matrix)
