"""OpenSfM's and OpenDroneMap's `reconstruction.json`. Lengths in a picture are shares of its long side."""

from functools import partial
from pathlib import Path
from typing import Any

from scipy.spatial.transform import Rotation

from recon.data import limits
from recon.data.camera import Camera, Lens
from recon.data.capture import number
from recon.data.distorted import Size
from recon.data.formats.project import CameraFile, Cloud, Model, Placed, numbers, pose_at, unsupported_lens
from recon.data.sphere import Panorama


def _parse(document: list[dict[str, Any]], source: Path) -> list[Model]:
    models = []
    for part in document:
        views = [
            Placed(name, partial(_camera, shot, part["cameras"]), int(number(shot, "orientation", 1)))
            for name, shot in part["shots"].items()
        ]
        points = (part.get("points") or {}).values()
        positions, colors = ([point[key] for point in points] for key in ("coordinates", "color"))
        models.append(Model(source, views, Cloud(source, positions, colors).points))
    return models


def _camera(shot: dict[str, Any], cameras: dict[str, Any], size: Size) -> Camera:
    values = cameras[shot["camera"]]
    rotation = Rotation.from_rotvec(numbers(shot["rotation"], 3, "rotation")).as_matrix()
    pose = pose_at(rotation, -rotation.T @ numbers(shot["translation"], 3, "translation"))
    if values.get("projection_type") in ("spherical", "equirectangular"):
        return Panorama.at(pose, *size)
    lens = _lens(values)
    width, height = (
        round(number(values, key)) or side for key, side in (("width", size[0]), ("height", size[1]))
    )
    side = max(width, height)
    fx, fy = (side * number(values, f"focal_{axis}", number(values, "focal")) for axis in "xy")
    cx, cy = width / 2 + side * number(values, "c_x"), height / 2 + side * number(values, "c_y")
    return Camera(width, height, fx, fy, cx, cy, pose, lens)


def _lens(values: dict[str, Any]) -> Lens:
    kind = values.get("projection_type", "perspective")
    k1, k2, k3, k4, p1, p2 = (number(values, key) for key in ("k1", "k2", "k3", "k4", "p1", "p2"))
    if kind in ("perspective", "simple_radial", "radial", "brown"):
        return Lens("opencv", (k1, k2, p1, p2, k3))
    if kind in ("fisheye", "fisheye_opencv"):
        return Lens("fisheye", (k1, k2, k3, k4))
    raise unsupported_lens(kind)


FILE = CameraFile(
    (".json",),
    r'\A\s*\[\s*\{\s*"(cameras|shots|points|reference_lla|biases|rig_\w+)"\s*:\s*\{',
    limits.read_json,
    _parse,
    ("opensfm/reconstruction.json",),
)
