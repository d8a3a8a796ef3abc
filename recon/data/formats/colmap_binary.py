"""COLMAP's binary models, through pycolmap.

pycolmap believes the counts in a file: it allocates what they ask for and reads past the end. So each file is
first walked, record by record, to see that its counts add up to its length.
"""

import mmap
import struct
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from recon.data import limits
from recon.data.capture import blaming
from recon.data.formats.colmap_model import Model, PosedImage, import_pycolmap, sightings, unposed_camera
from recon.errors import InputError

U32, U64 = struct.Struct("<I"), struct.Struct("<Q")
POSE_BYTES = 7 * 8


def count_images(folder: Path) -> int:
    path = folder / "images.bin"
    with limits.reading(path), path.open("rb") as file:
        return int.from_bytes(file.read(8), "little")


def read_model(folder: Path) -> Model:
    _walk(folder / "cameras.bin", _skip_camera, limits.MAX_VIEWS, "cameras")
    _walk(folder / "images.bin", _skip_image, limits.MAX_VIEWS, "images")
    _walk(folder / "points3D.bin", _skip_point, limits.MAX_POINTS, "points")
    for name, skip in (("rigs", _skip_rig), ("frames", _skip_frame)):
        if (folder / f"{name}.bin").exists():
            _walk(folder / f"{name}.bin", skip, limits.MAX_VIEWS, name)
    reconstruction = import_pycolmap().Reconstruction()
    try:
        reconstruction.read_binary(folder)
        images = {key: _posed(image) for key, image in reconstruction.images.items() if image.has_pose}
    except (ValueError, LookupError, RuntimeError) as error:
        names = ", ".join(sorted(path.name for path in folder.glob("*.bin")))
        raise InputError(
            f"The files in {folder} ({names}) do not belong together, or one is damaged: "
            f"{str(error).strip()}. Export the model again."
        ) from error
    cameras = {}
    for key, camera in reconstruction.cameras.items():
        with blaming(f"{folder / 'cameras.bin'}, camera {key}"):
            cameras[key] = unposed_camera(camera.model.name, camera.width, camera.height, list(camera.params))
    points = reconstruction.points3D
    table, image_ids, lengths = np.empty((len(points), 7)), array("q"), []
    for row, key in zip(table, sorted(points), strict=True):
        point = points[key]
        row[:3], row[3:6], row[6] = point.xyz, point.color, point.error
        track = [seen.image_id for seen in point.track.elements]
        image_ids.extend(track)
        lengths.append(len(track))
    return Model(cameras, images, table, sightings(lengths, image_ids))


def _posed(image: Any) -> PosedImage:
    pose = image.cam_from_world()
    return PosedImage(image.name, image.camera_id, np.roll(pose.rotation.quat, 1), np.array(pose.translation))


def _walk(path: Path, skip: Callable[[mmap.mmap, int], int], limit: int, things: str) -> None:
    cure = "Copy or export the model again."
    with limits.reading(path), path.open("rb") as file:
        if path.stat().st_size < U64.size:
            raise InputError(f"{path} is empty or cut short. {cure}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            (count,), offset = U64.unpack_from(data), U64.size
            limits.check_count(count, limit, things, path)
            try:
                for _ in range(count):
                    offset = skip(data, offset)
            except (struct.error, IndexError, OverflowError):
                offset = len(data) + 1
            except ValueError as error:
                raise InputError(f"{path} is damaged: {error}. {cure}") from error
            if offset != len(data):
                problem = "ends before the last" if offset > len(data) else "holds more"
                raise InputError(f"{path} is damaged: it declares {count:,} {things} but {problem}. {cure}")


# Each of these takes the offset of a record and returns that of the next.


def _skip_camera(data: mmap.mmap, offset: int) -> int:
    pycolmap = import_pycolmap()
    (model,) = U32.unpack_from(data, offset + 4)
    known = {int(member): member for member in pycolmap.CameraModelId.__members__.values()}
    if model not in known:
        raise ValueError(f"no camera model has the number {model}")
    return offset + 24 + 8 * len(pycolmap.Camera.create_from_model_id(1, known[model], 1.0, 1, 1).params)


def _skip_image(data: mmap.mmap, offset: int) -> int:
    name_end = data.find(b"\0", offset + 8 + POSE_BYTES)
    if name_end < 0:
        raise IndexError
    return name_end + 9 + 24 * U64.unpack_from(data, name_end + 1)[0]


def _skip_point(data: mmap.mmap, offset: int) -> int:
    return offset + 51 + 8 * U64.unpack_from(data, offset + 43)[0]


def _skip_rig(data: mmap.mmap, offset: int) -> int:
    (sensors,) = U32.unpack_from(data, offset + 4)
    offset += 16 if sensors else 8  # the first sensor is the reference, and has no pose
    for _ in range(sensors - 1):
        offset += 9 + (POSE_BYTES if data[offset + 8] else 0)
    return offset


def _skip_frame(data: mmap.mmap, offset: int) -> int:
    return offset + 12 + POSE_BYTES + 16 * U32.unpack_from(data, offset + 8 + POSE_BYTES)[0]
