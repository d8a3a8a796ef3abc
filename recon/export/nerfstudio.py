"""Camera paths as nerfstudio's viewer saves them: OpenGL axes, row-major poses, vertical `fov`."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from recon.data.camera import Camera
from recon.data.capture import NoPhotosError, rigid_pose
from recon.data.formats import read_capture
from recon.data.limits import read_json
from recon.data.settings import SceneSettings
from recon.errors import InputError
from recon.export.paths import Framing

log = logging.getLogger(__name__)

Matrix = list[float] | list[list[float]]
Model = TypeVar("Model", bound=BaseModel)


class _Frame(BaseModel):
    camera_to_world: Matrix
    fov: float = Field(gt=0, lt=180)


class _CameraPath(BaseModel):
    camera_path: list[_Frame] = Field(min_length=1)
    render_width: int = Field(gt=0)
    render_height: int = Field(gt=0)
    camera_type: Literal["perspective"] = "perspective"
    seconds: float | None = Field(None, gt=0, allow_inf_nan=False)
    fps: float | None = Field(None, gt=0, allow_inf_nan=False)
    crop: object = None


class _DataparserTransforms(BaseModel):
    transform: Matrix
    scale: float = Field(gt=0, allow_inf_nan=False)


class _Capture(BaseModel):
    applied_transform: Matrix | None = None


def _read(path: Path, model: type[Model], what: str) -> Model:
    try:
        return model.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:3])) or "the top level"
        raise InputError(f"{path}: {key}: {problem['msg']}. Give {what}.") from None


def _pose(matrix: Matrix, path: Path, key: str) -> np.ndarray:
    flat = len(matrix) in (12, 16) and not isinstance(matrix[0], list)
    try:
        return rigid_pose(np.reshape(matrix, (-1, 4)) if flat else matrix)
    except InputError as error:
        raise InputError(f"{path}: {key}: {error}. Export the file again.") from None


def transforms_json(settings: SceneSettings | None) -> Path | None:
    """The file that a scene's poses came from, if it is of nerfstudio's kind."""
    if settings is None or settings.format not in (None, "transforms"):
        return None
    if not settings.path.exists():
        raise InputError(f"The capture {settings.path} is gone. Say where it is now with --scene.")
    file = settings.path / "transforms.json" if settings.path.is_dir() else settings.path
    if file.suffix != ".json" or not file.exists():
        return None
    with suppress(NoPhotosError):  # a path can be rendered without them
        if read_capture(settings.path, settings.format)[0] != "transforms":
            return None
    return file


def input_from_nerfstudio(dataparser_transforms: Path, transforms_json: Path | None) -> np.ndarray:
    """(4, 4): undoes the turn, shift and scale that nerfstudio gave a capture before training on it.

    That leads back to COLMAP's frame, from which a `transforms.json` differs by its `applied_transform`.
    """
    stored = _read(
        dataparser_transforms, _DataparserTransforms, "a nerfstudio run's dataparser_transforms.json"
    )
    matrix = np.linalg.inv(_pose(stored.transform, dataparser_transforms, "transform"))
    matrix[:3, :3] /= stored.scale
    if transforms_json and (applied := _read(transforms_json, _Capture, "a valid capture").applied_transform):
        return _pose(applied, transforms_json, "applied_transform") @ matrix
    return matrix


def camera_path_json(cameras: Sequence[Camera], fps: float) -> str:
    """Of pinhole cameras of one size, in the input's coordinates."""
    frames = [
        {
            "camera_to_world": (camera.world_from_camera * [1, -1, -1, 1]).ravel().tolist(),
            "fov": Framing.like([camera]).fov_y_degrees,
        }
        for camera in cameras
    ]
    size = {"render_width": cameras[0].width, "render_height": cameras[0].height}
    return json.dumps({**size, "fps": fps, "seconds": len(frames) / fps, "camera_path": frames})


def read_camera_path(
    path: Path, input_from_path: np.ndarray, size: tuple[int, int] | None = None
) -> tuple[list[Camera], float | None]:
    """The cameras in the input's coordinates, and the frame rate if the file gives one."""
    stored = _read(path, _CameraPath, "a perspective camera path from nerfstudio's viewer")
    if stored.crop:
        log.warning("%s has a crop box, which is ignored.", path)
    width, height = size or (stored.render_width, stored.render_height)
    cameras = []
    for index, frame in enumerate(stored.camera_path):
        pose = rigid_pose(input_from_path @ _pose(frame.camera_to_world, path, f"camera_path.{index}"))
        cameras.append(Framing(width, height, frame.fov).posed(pose[:3, 3], pose[:3, :3] * [1, -1, -1]))
    return cameras, stored.fps or (len(cameras) / stored.seconds if stored.seconds else None)
