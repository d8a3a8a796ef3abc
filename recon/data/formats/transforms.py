"""`transforms.json` (nerfstudio, instant-ngp) and `transforms_train.json` (Blender), with OpenGL axes."""

import logging
import math
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recon.data import limits, panoramas
from recon.data.camera import Camera, Lens
from recon.data.capture import (
    OPENGL_AXES,
    Capture,
    DepthFile,
    NoPhotosError,
    Shot,
    blaming,
    number,
    report_missing,
    rigid_pose,
)
from recon.data.distorted import Size
from recon.data.files import Finder, folded, photo_folders, portable
from recon.data.lens_fit import brown_lens
from recon.data.photos import read_header
from recon.data.ply import read_points
from recon.data.scene import Points
from recon.data.sphere import Panorama
from recon.errors import InputError

log = logging.getLogger(__name__)

# COLMAP's names, and then those of ROS, Kalibr, OpenSfM, Metashape and ORB-SLAM.
PERSPECTIVE_MODELS = (
    *("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV"),
    *("PLUMB_BOB", "RADTAN", "PERSPECTIVE", "BROWN", "BROWN_CONRADY", "FRAME"),
)
RATIONAL_MODELS = ("FULL_OPENCV", "RATIONAL_POLYNOMIAL")
FISHEYE_MODELS = (
    *("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_FISHEYE", "FISHEYE"),
    *("EQUIDISTANT", "FISHEYE_OPENCV", "KANNALA_BRANDT", "KANNALABRANDT8"),
)
POINT_FILES = ("points3d.ply", "init.ply", "sparse_pc.ply")


def read(path: Path) -> Capture | None:
    finder = Finder()
    source = (
        path if path.suffix.lower() == ".json" and path.is_file() else finder.file(path, "transforms.json")
    )
    return _read_file(source, finder) if source else None


def read_split(path: Path) -> Capture | None:
    finder = Finder()
    folder = path.parent if path.name == "transforms_train.json" else path
    if not (source := finder.file(folder, "transforms_train.json")):
        return None
    train = _read_file(source, finder)
    held_out = finder.file(folder, "transforms_test.json") or finder.file(folder, "transforms_val.json")
    test = _test_shots(held_out, finder) if held_out else []
    test_photos = {shot.photo for shot in test}
    kept = [shot for shot in train.shots if shot.photo not in test_photos]
    if not kept:
        log.warning(f"{held_out} repeats the training photos, so it is not used as the test split")
        return train
    if len(kept) < len(train.shots):
        log.warning(
            f"{len(train.shots) - len(kept)} photos in {source} are test views too, and are not trained on"
        )
    return replace(train, shots=kept + [replace(shot, is_test=True) for shot in test])


def _test_shots(source: Path, finder: Finder) -> list[Shot]:
    try:
        return _read_file(source, finder).shots
    except NoPhotosError:  # BlenderNeRF writes the test poses, but renders none of them
        log.warning(f"{source} lists no photo that is there, so it is not used as the test split")
        return []


def _read_file(source: Path, finder: Finder) -> Capture:
    document = limits.read_json(source)
    frames = document.get("frames") if isinstance(document, dict) else None
    if not isinstance(frames, list):
        raise InputError(f"{source} has no list `frames`. Export it again.")
    limits.check_count(len(frames), limits.MAX_VIEWS, "frames", source)
    names = []
    for index, frame in enumerate(frames):
        if not isinstance(frame, dict) or not isinstance(frame.get("file_path"), str):
            raise InputError(f"{source}: frame {index} has no `file_path`. Add it or remove the frame.")
        names.append(frame["file_path"])
    photos = _locate(source.parent, names, finder, "images")
    report_missing(source, names, photos)

    with blaming(source):
        train, test = _listed(document, "train"), _listed(document, "test") or _listed(document, "val")
    mask_names = [str(frame.get("mask_path") or "") for frame in frames]
    masks = _locate(source.parent, mask_names, finder, "masks") if any(mask_names) else [None] * len(frames)
    depths = _depth_files(document, source, finder)
    shots = []
    for frame, name, photo, mask, depth in zip(frames, names, photos, masks, depths, strict=True):
        is_test = folded(portable(name).as_posix()) in test
        if photo is None or (train and not is_test and folded(portable(name).as_posix()) not in train):
            continue
        if frame.get("mask_path") and not mask:
            raise InputError(
                f"{source}: the mask {frame['mask_path']} does not exist. Add it or remove `mask_path`."
            )
        size = read_header(photo).size
        with blaming(f"{source}, frame {name}"):
            shots.append(Shot(photo, _camera(frame, document, size), is_test, mask, depth=depth))
    if not shots:
        raise InputError(f"{source}: `train_filenames` names none of the frames. Correct it or remove it.")
    if test and not any(shot.is_test for shot in shots):
        log.warning(f"None of the test photos that {source} names is there, so its split is not used")
    return Capture(source.parent, source, shots, *_points(document, source, finder))


def _depth_files(document: dict[str, Any], source: Path, finder: Finder) -> list[DepthFile | None]:
    """nerfstudio's `depth_file_path`, or instant-ngp's `depth_path`."""
    names = [
        str(frame.get("depth_file_path") or frame.get("depth_path") or "") for frame in document["frames"]
    ]
    if not any(names):
        return [None] * len(names)
    with blaming(source):
        unit = number(document, "depth_unit_scale_factor") or number(document, "integer_depth_scale")
        if not 0 <= unit < 1e12:
            raise InputError(f"the unit of depth must be positive, not {unit}")
    if not any(paths := _locate(source.parent, names, finder, "depths?")):
        log.warning(f"None of the depth maps that {source} lists was found, such as {max(names)}")
    return [DepthFile(path, unit or None) if path else None for path in paths]


def _locate(root: Path, names: list[str], finder: Finder, stem: str) -> list[Path | None]:
    """As listed; else in a downscaled folder, or below `root` when the paths are another machine's."""
    found = finder.photos([root], names)
    parts = [portable(name).parts for name in names]
    for length in range(min(3, max(map(len, parts), default=0)), 0, -1):
        tails = ["/".join(name[-length:]) for name in parts]
        if not any(found) and len(set(tails)) == len(set(names)):
            found = finder.photos([*photo_folders(root, stem), root], tails)
    return found


def _listed(document: dict[str, Any], split: str) -> set[str]:
    names = document.get(f"{split}_filenames") or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"`{split}_filenames` must be a list of file paths")
    return {folded(portable(name).as_posix()) for name in names}


def _points(document: dict[str, Any], source: Path, finder: Finder) -> tuple[Points | None, list[str]]:
    """Those that the file names or else that lie beside it, and a note."""
    name = document.get("ply_file_path")
    if not (path := finder.first(source.parent, [str(name)] if name else POINT_FILES)):
        if name:
            log.warning(f"{source} names the points {name}, which do not exist: starting without points")
        return None, []
    points = read_points(path)
    if not name and len(points) == 100_000 and points.colors is not None and points.colors.std() < 0.01:
        return None, [f"Not used: {path}, the random grey points that the 3DGS trainer leaves behind"]
    return points, [f"The capture's points: {path}"]


def _camera(frame: dict[str, Any], document: dict[str, Any], size: Size) -> Camera:
    values = ChainMap(frame, document)
    width, height = number(values, "w", size[0]), number(values, "h", size[1])
    if "transform_matrix" not in frame:
        raise InputError("there is no `transform_matrix`")
    pose = rigid_pose(frame["transform_matrix"]) @ OPENGL_AXES
    if _is_panorama(values):
        return Panorama.at(pose, *size)
    for focal_source in (frame, document):
        fx, fy = _focal(focal_source, "x", width), _focal(focal_source, "y", height)
        if fx or fy:
            break
    else:
        raise InputError("there is no focal length: give `fl_x` or `camera_angle_x`")
    cx, cy = number(values, "cx", width / 2), number(values, "cy", height / 2)
    camera = Camera(round(width), round(height), fx or fy, fy or fx, cx, cy, pose)
    return replace(camera, lens=_lens(values, camera))


def _is_panorama(values: Mapping[str, Any]) -> bool:
    if values.get("equirectangular"):
        raise InputError(
            "instant-ngp's `equirectangular` has rows of equal area, which are not read. For ordinary 360° "
            "photos, set `latlong` instead."
        )
    models = (str(values.get(key)).strip().upper() for key in ("camera_model", "camera_type"))
    return bool(values.get("latlong")) or any(model in panoramas.CAMERA_MODELS for model in models)


def _focal(values: Mapping[str, Any], axis: str, pixels: float) -> float:
    """0 where none is given."""
    if focal := number(values, f"fl_{axis}"):
        return focal
    angle = number(values, f"camera_angle_{axis}") or math.radians(number(values, f"{axis}_fov"))
    if not 0 <= angle < math.pi:
        raise InputError(f"`camera_angle_{axis}` is {angle}, but must be in radians, below π")
    return pixels / 2 / math.tan(angle / 2) if angle > 1e-12 else 0.0


def _lens(values: Mapping[str, Any], camera: Camera) -> Lens:
    model = re.sub(r"[\s-]", "_", str(values.get("camera_model") or "OPENCV").strip().upper())
    if model not in PERSPECTIVE_MODELS + RATIONAL_MODELS + FISHEYE_MODELS:
        raise InputError(
            f"`camera_model` is {model}, which is not supported. Undistort the photos to PINHOLE, OPENCV, "
            "FULL_OPENCV or OPENCV_FISHEYE."
        )
    for key in ("orthographic", "ftheta_p0"):
        if values.get(key):
            raise InputError(
                f"`{key}` asks for a lens that is not supported: use perspective or fisheye photos"
            )
    if (packed := values.get("distortion_params")) is not None:
        if not isinstance(packed, list) or len(packed) != 6:
            raise InputError("`distortion_params` must be [k1, k2, k3, k4, p1, p2]")
        values = {**values, **dict(zip(("k1", "k2", "k3", "k4", "p1", "p2"), packed, strict=True))}
    if model in FISHEYE_MODELS or values.get("is_fisheye"):
        return Lens("fisheye", tuple(number(values, key) for key in ("k1", "k2", "k3", "k4")))
    k1, k2, p1, p2, k3, k4, k5, k6 = (
        number(values, key) for key in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
    )
    lens = Lens("opencv", (k1, k2, p1, p2, k3, k4, k5, k6))
    if model in RATIONAL_MODELS or not k4 or k5 or k6:
        return lens
    return brown_lens(camera, (k1, k2, k3, k4), (p1, p2))  # as Metashape and nerfstudio mean k4
