"""COLMAP's binary models.

They are parsed here, since pycolmap believes the counts in a damaged file, and brings a second OpenMP
runtime, which on macOS aborts a process that has torch's.
"""

import mmap
import struct
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import blaming
from recon.data.formats.colmap_model import (
    MODEL_NUMBERS,
    PARAMETERS,
    Frame,
    Model,
    PosedImage,
    Rig,
    frame_poses,
    mismatch,
    sightings,
    unposed_camera,
)
from recon.errors import InputError

CAMERA_SENSOR = 0
Record = TypeVar("Record")


def count_images(folder: Path) -> int:
    path = folder / "images.bin"
    with limits.reading(path), path.open("rb") as file:
        return int.from_bytes(file.read(8), "little")


def read_model(folder: Path) -> Model:
    cameras = dict(_records(folder / "cameras.bin", _camera, limits.MAX_VIEWS, "cameras"))
    images = dict(_records(folder / "images.bin", _image, limits.MAX_VIEWS, "images"))
    values, tracks = array("d"), array("I")

    def point(cursor: _Cursor) -> int:
        *row, length = cursor.take("Q3d3BdQ")
        values.extend(row)
        tracks.frombytes(cursor.take_bytes(8 * length))  # an image's id and a feature's, each time
        return length

    points = folder / "points3D.bin"
    lengths = _records(points, point, limits.MAX_POINTS, "points") if points.exists() else []
    table, seen = np.array(values).reshape(-1, 8), sightings(lengths, tracks[::2])
    if len(strangers := np.setdiff1d(seen[:, 1], list(images))):
        raise mismatch(points, folder / "images.bin", f"image {strangers[0]}")
    order = table[:, 0].argsort(kind="stable")  # by id, since older versions write them in any order
    seen[:, 0] = order.argsort()[seen[:, 0]]
    poses = {}
    if (folder / "rigs.bin").exists() and (folder / "frames.bin").exists():
        rigs = dict(_records(folder / "rigs.bin", _rig, limits.MAX_VIEWS, "rigs"))
        frames = _records(folder / "frames.bin", _frame, limits.MAX_VIEWS, "frames")
        poses = frame_poses(images, rigs, frames, folder / "frames.bin")
    return Model(cameras, images, table[order, 1:], seen, poses)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.offset = data, 0

    def skip(self, size: int) -> int:
        """Returns where it was."""
        start, self.offset = self.offset, self.offset + size
        if size < 0 or self.offset > len(self.data):
            raise EOFError
        return start

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{layout}", self.data, self.skip(struct.calcsize(f"<{layout}")))

    def take_bytes(self, size: int) -> bytes:
        start = self.skip(size)
        return self.data[start : self.offset]


def _records(path: Path, read: Callable[[_Cursor], Record], limit: int, things: str) -> list[Record]:
    cure = "Copy or export the model again."
    with limits.reading(path), path.open("rb") as file:
        if path.stat().st_size < 8:
            raise InputError(f"{path} is empty or cut short. {cure}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(data)
            (count,) = cursor.take("Q")
            limits.check_count(count, limit, things, path)
            declared = f"{path} is damaged: it declares {count:,} {things} but"
            try:
                with blaming(path):
                    records = [read(cursor) for _ in range(count)]
            except EOFError:
                raise InputError(f"{declared} ends before the last. {cure}") from None
            if cursor.offset != len(data):
                raise InputError(f"{declared} holds more. {cure}")
            return records


def _camera(cursor: _Cursor) -> tuple[int, Camera]:
    key, number, width, height = cursor.take("IiQQ")
    model = MODEL_NUMBERS.get(number, f"number {number}")
    parameters = cursor.take(f"{len(PARAMETERS.get(model, '').split())}d")
    return key, unposed_camera(model, width, height, list(parameters))


def _image(cursor: _Cursor) -> tuple[int, PosedImage]:
    key, *pose, camera_id = cursor.take("I7dI")
    name = cursor.take_bytes(cursor.data.find(b"\0", cursor.offset) - cursor.offset)
    cursor.skip(24 * cursor.take("xQ")[0])
    return key, PosedImage(name.decode(errors="surrogateescape"), camera_id, np.array(pose))


def _rig(cursor: _Cursor) -> tuple[int, Rig]:
    key, count = cursor.take("II")
    rig: Rig = {}
    for index in range(count):
        kind, sensor = cursor.take("iI")
        poses = [np.array(cursor.take("7d"))] if index and cursor.take("B")[0] else []
        if kind == CAMERA_SENSOR and (poses or not index):  # the first is the reference, and has no pose
            rig[sensor] = poses
    return key, rig


def _frame(cursor: _Cursor) -> Frame:
    _, rig_id, *pose, count = cursor.take("II7dI")
    data = [cursor.take("iIQ") for _ in range(count)]
    return Frame(rig_id, np.array(pose), [key for kind, _, key in data if kind == CAMERA_SENSOR])
