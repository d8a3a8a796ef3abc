"""COLMAP's text models.

People write these by hand and by script, so they are parsed here: pycolmap cuts a name at its first space,
and refuses a model whose 2D-point lines are blank while its points have tracks.
"""

import logging
import re
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import blaming
from recon.data.formats.colmap_model import (
    Frame,
    Model,
    PosedImage,
    Rig,
    frame_poses,
    sightings,
    unposed_camera,
)
from recon.errors import InputError

log = logging.getLogger(__name__)

DECLARED_COUNT = re.compile(r"#\s*Number of (?:cameras|images|points|rigs|frames): (\d{1,30})\b")
Record = TypeVar("Record")


def count_images(folder: Path) -> int:
    return len(_read_images(folder / "images.txt"))


def read_model(folder: Path) -> Model:
    points = folder / "points3D.txt"
    table, seen = _read_points(points) if points.exists() else (np.zeros((0, 7)), sightings([], []))
    cameras, images = _read_cameras(folder / "cameras.txt"), _read_images(folder / "images.txt")
    rigs, frames, poses = folder / "rigs.txt", folder / "frames.txt", {}
    if rigs.exists() and frames.exists():
        poses = frame_poses(images, dict(_records(rigs, _rig)), _records(frames, _frame), frames)
    return Model(cameras, images, table, seen, poses)


class _Lines:
    """The lines of a file that are neither blank nor comments, with the count that its header declares."""

    def __init__(self, path: Path, things: str, limit: int) -> None:
        self.path, self.things, self.limit = path, things, limit
        self.number, self.declared, self.unfinished = 0, 0, False

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def __iter__(self) -> Iterator[str]:
        with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for self.number, line in enumerate(file, 1):
                text, self.unfinished = line.strip(), not line.endswith("\n")
                if match := DECLARED_COUNT.match(text):
                    self.declared = int(match[1])
                    self.check_limit(self.declared)
                elif text and not text.startswith("#"):
                    yield text

    def check_limit(self, count: int) -> None:
        limits.check_count(count, self.limit, self.things, "the file")

    def check_complete(self, count: int) -> None:
        if count < self.declared:
            raise InputError(
                f"{self.path} declares {self.declared:,} {self.things} but holds {count:,}, so it seems "
                f"cut short. Copy it again or, if you removed {self.things}, remove its `# Number of` line."
            )
        if self.declared and self.unfinished:  # COLMAP ends every line, but editors may not
            log.warning(f"{self} has no line break at its end: check that its last number is whole")


def _read_cameras(path: Path) -> dict[int, Camera]:
    cameras: dict[int, Camera] = {}
    lines = _Lines(path, "cameras", limits.MAX_VIEWS)
    with limits.reading(path), blaming(lines):
        for line in lines:
            if len(words := line.split()) < 5:
                raise ValueError("expected CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]")
            if int(words[0]) in cameras:
                raise ValueError(f"the camera id {words[0]} appears twice")
            width, height = (round(float(word)) for word in words[2:4])
            cameras[int(words[0])] = unposed_camera(words[1], width, height, list(map(float, words[4:])))
            lines.check_limit(len(cameras))
    lines.check_complete(len(cameras))
    return cameras


def _read_images(path: Path) -> dict[int, PosedImage]:
    images: dict[int, PosedImage] = {}
    lines = _Lines(path, "images", limits.MAX_VIEWS)
    points_line = -1
    with limits.reading(path), blaming(lines):
        for line in lines:
            words = line.split(maxsplit=9)
            if lines.number == points_line and _is_number(line.rsplit(maxsplit=1)[-1]):
                if len(line.split()) % 3:
                    raise ValueError("expected POINTS2D[] as (X, Y, POINT3D_ID); the file may be cut short")
                continue
            if len(words) < 10:
                raise ValueError("expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME")
            if int(words[0]) in images:
                raise ValueError(f"the image id {words[0]} appears twice")
            pose = np.array(words[1:8], dtype=np.float64)
            images[int(words[0])] = PosedImage(words[9], int(words[8]), pose)
            lines.check_limit(len(images))
            points_line = lines.number + 1
    lines.check_complete(len(images))
    return images


def _read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    values, image_ids, lengths = array("d"), array("q"), []
    lines = _Lines(path, "points", limits.MAX_POINTS)
    with limits.reading(path), blaming(lines):
        for line in lines:
            if len(words := line.split()) < 8 or len(words) % 2:
                raise ValueError("expected POINT3D_ID X Y Z R G B ERROR TRACK[]; the file may be cut short")
            values.extend(map(float, words[1:8]))
            image_ids.extend(map(int, words[8::2]))
            lengths.append(len(words) // 2 - 4)
            lines.check_limit(len(lengths))
    lines.check_complete(len(lengths))
    return np.array(values).reshape(-1, 7), sightings(lengths, image_ids)


def _records(path: Path, read: Callable[[Iterator[str]], Record]) -> list[Record]:
    records, lines = [], _Lines(path, path.stem, limits.MAX_VIEWS)
    with limits.reading(path), blaming(lines):
        for line in lines:
            try:
                records.append(read(iter(line.split())))
            except StopIteration:
                raise ValueError("the line is cut short") from None
            lines.check_limit(len(records))
    lines.check_complete(len(records))
    return records


def _pose(words: Iterator[str]) -> np.ndarray:
    return np.array([float(next(words)) for _ in range(7)])


def _rig(words: Iterator[str]) -> tuple[int, Rig]:
    key, count = int(next(words)), int(next(words))
    rig: Rig = {}
    for index in range(count):
        kind, sensor = next(words), int(next(words))
        poses = [_pose(words)] if index and int(next(words)) else []
        if kind == "CAMERA" and (poses or not index):
            rig[sensor] = poses
    return key, rig


def _frame(words: Iterator[str]) -> Frame:
    _, rig_id, pose, count = next(words), int(next(words)), _pose(words), int(next(words))
    data = [(next(words), next(words), int(next(words))) for _ in range(count)]
    return Frame(rig_id, pose, [key for kind, _, key in data if kind == "CAMERA"])


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
