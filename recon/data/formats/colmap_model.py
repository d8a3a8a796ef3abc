"""A COLMAP sparse model, whether it was stored as text or as binary."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.data.camera import Camera, Lens
from recon.data.sphere import Panorama
from recon.errors import InputError

# Each model's parameters, in COLMAP's order.
PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EQUIRECTANGULAR": "w h",
}
# As binary files number them.
MODEL_NUMBERS = {
    **dict(enumerate(["SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"])),
    **{6: "FULL_OPENCV", 7: "FOV", 8: "SIMPLE_RADIAL_FISHEYE", 9: "RADIAL_FISHEYE", 10: "THIN_PRISM_FISHEYE"},
    **{14: "SIMPLE_FISHEYE", 15: "FISHEYE", 17: "EQUIRECTANGULAR"},
}

Pose = np.ndarray  # (7,): a quaternion as wxyz, and a translation
Rig = dict[int, list[Pose]]  # by camera id: camera from rig, or nothing for the rig's reference


@dataclass(frozen=True, eq=False)
class PosedImage:
    name: str
    camera_id: int
    camera_from_world: Pose


@dataclass(frozen=True, eq=False)
class Frame:
    rig_id: int
    rig_from_world: Pose
    image_ids: list[int]


@dataclass(frozen=True, eq=False)
class Model:
    cameras: dict[int, Camera]  # at the origin
    images: dict[int, PosedImage]
    points: np.ndarray  # (N, 7): x y z, r g b from 0 to 255, error
    sightings: np.ndarray  # (M, 2) int64: a row of `points`, and the id of an image that sees it
    frame_poses: dict[int, list[Pose]]  # by image id, if there are rigs: the factors of camera from world


def frame_poses(
    images: dict[int, PosedImage], rigs: dict[int, Rig], frames: list[Frame], source: Path
) -> dict[int, list[Pose]]:
    """Where a model has rigs and frames, COLMAP takes its poses from them and not from its images."""
    frame_of = {key: frame for frame in frames for key in frame.image_ids}
    poses = {}
    for key, image in images.items() if rigs or frames else ():
        if key not in frame_of:
            raise mismatch(source.with_stem("images"), source, f"image {key}")
        frame = frame_of[key]
        if image.camera_id not in rigs.get(frame.rig_id, {}):
            raise mismatch(
                source, source.with_stem("rigs"), f"camera {image.camera_id} in rig {frame.rig_id}"
            )
        poses[key] = [*rigs[frame.rig_id][image.camera_id], frame.rig_from_world]
    return poses


def mismatch(first: Path, second: Path, thing: str) -> InputError:
    return InputError(
        f"{first} and {second.name} do not belong together: only the first has {thing}. "
        "Export the model again."
    )


def sightings(track_lengths: Sequence[int], image_ids: Sequence[int]) -> np.ndarray:
    """From each point's track, laid end to end."""
    rows = np.repeat(np.arange(len(track_lengths)), np.asarray(track_lengths, np.int64))
    return np.column_stack([rows, np.asarray(image_ids, np.int64)])


def unposed_camera(model: str, width: int, height: int, parameters: list[float]) -> Camera:
    if model not in PARAMETERS:
        raise InputError(
            f"the camera model {model[:40]} is not one of {', '.join(PARAMETERS)}; "
            "`colmap image_undistorter` converts a scene to PINHOLE"
        )
    names = PARAMETERS[model].split()
    if len(parameters) != len(names):
        raise InputError(f"a {model} camera has {len(names)} parameters, not {len(parameters)}")
    if model == "EQUIRECTANGULAR":
        return Panorama.at(np.eye(4), width, height)
    fx, fy, cx, cy, *coefficients = [parameters[0], *parameters] if names[0] == "f" else parameters
    lens = Lens("fisheye" if "FISHEYE" in model else "opencv", tuple(coefficients))
    return Camera(width, height, fx, fy, cx, cy, np.eye(4), lens)
