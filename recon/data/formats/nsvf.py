"""NSVF: `intrinsics.txt`, and for each `rgb/a.png` a world-from-camera `pose/a.txt` with OpenCV axes."""

import logging
from pathlib import Path

import numpy as np

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import Capture, Shot, blaming, report_missing, rigid_pose, some
from recon.data.files import entries, photos_in
from recon.data.photos import read_header
from recon.errors import InputError

log = logging.getLogger(__name__)


def read(path: Path) -> Capture | None:
    source, pose_folder = path / "intrinsics.txt", path / "pose"
    if not (pose_folder.is_dir() and (source.exists() or (path / "rgb").is_dir())):
        return None
    fx, fy, cx, cy = _intrinsics(source)
    pose_files = [file for file in entries(pose_folder) if file.suffix.lower() == ".txt"]
    limits.check_count(len(pose_files), limits.MAX_VIEWS, "poses", pose_folder)
    by_stem = {photo.stem: photo for photo in photos_in(path / "rgb")}
    photos = [by_stem.pop(file.stem, None) for file in pose_files]
    report_missing(pose_folder, [f"rgb/{file.stem}" for file in pose_files], photos)
    if by_stem:
        log.warning(f"Skipping {len(by_stem)} photos with no pose in {pose_folder}: {some(list(by_stem))}")

    # Names start with 0_ to train on, 1_ to validate and 2_ to test. Without 2_, the test views are 1_.
    prefixes = {photo.name[:2] for photo in photos if photo}
    test_prefix = max(prefixes) if {"0_"} < prefixes <= {"0_", "1_", "2_"} else None
    pairs = [(file, photo) for file, photo in zip(pose_files, photos, strict=True) if photo]
    matrices = [[number for row in _read_rows(file) for number in row] for file, _ in pairs]
    count = 12 if max(map(len, matrices)) == 12 else 16  # one 3 × 4 pose among 4 × 4 ones was cut short
    shots = []
    for (file, photo), numbers in zip(pairs, matrices, strict=True):
        if test_prefix and photo.name[:2] not in ("0_", test_prefix):
            continue
        with blaming(file):
            if len(numbers) != count:
                raise InputError(f"a pose has {count} numbers, not {len(numbers)}")
            pose = rigid_pose(np.reshape(numbers, (-1, 4)))
        width, height = read_header(photo).size
        with blaming(source):
            camera = Camera(width, height, fx, fy, cx, cy, pose)
        shots.append(Shot(photo, camera, is_test=photo.name[:2] == test_prefix))
    return Capture(path, pose_folder, shots)


def _intrinsics(source: Path) -> tuple[float, float, float, float]:
    """A 3 × 3 or 4 × 4 matrix, or a first line of `f cx cy 0`."""
    rows = _read_rows(source)
    if len(rows) == 1 and len(rows[0]) in (9, 16):
        rows = np.reshape(rows, (3, 3) if len(rows[0]) == 9 else (4, 4)).tolist()
    if len(rows) in (3, 4) and all(len(row) == len(rows) for row in rows) and rows[1][1]:
        return rows[0][0], rows[1][1], rows[0][2], rows[1][2]
    if rows and len(rows[0]) == 4 and rows[0][1] and not rows[0][3]:
        focal, cx, cy, _ = rows[0]
        return focal, focal, cx, cy
    raise InputError(
        f"{source} must hold a 3 × 3 or 4 × 4 camera matrix, or start with the line `f cx cy 0`."
    )


def _read_rows(path: Path) -> list[list[float]]:
    lines = limits.read_text(path, limits.MAX_HEADER_BYTES).splitlines()
    with blaming(path):
        return [list(map(float, words)) for line in lines if (words := line.partition("#")[0].split())]
