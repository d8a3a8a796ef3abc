"""Reads a photo's depth and confidence as sensors, apps, networks and COLMAP store them."""

import math
import os
import re
from pathlib import Path

import numpy as np
import torch

from recon.data import limits
from recon.data.capture import Shot
from recon.data.distorted import Size, undistorted
from recon.data.orientation import as_stored, upright
from recon.data.photos import open_image, read_orientation, same_shape, stored_pixels
from recon.data.scene import DepthMap
from recon.errors import InputError
from recon.extras import import_extra

SUFFIXES = (".png", ".npy", ".exr", ".tif", ".tiff", ".pfm", ".pgm")
EXR_CHANNELS = ("Z", "V", "Y", "R")  # Blender writes the first two, OpenCV the third and Record3D the last
SATURATED = (65535, 65504)  # the largest 16-bit integer and half float, which stand for "nothing here"
FAR = 1e9  # Blender's background is at 1e10
STRETCH = 0.03  # networks round each side to a multiple of their patch
AGAIN = "Export or copy it again."


def read_depth(shot: Shot, scale: float = 1.0) -> DepthMap:
    """Metric depth is in the poses' unit, times `scale`."""
    file = shot.depth
    assert file
    stored = read_plane(file.path, shot)
    with np.errstate(all="ignore"):
        values = stored.astype(np.float32)
        known = (np.abs(values) < FAR) & (values != 0)
        if file.kind == "metric":
            known &= (values > 0) & ~np.isin(values, SATURATED)
            values *= (file.unit or 1.0) * scale
        elif (least := values.min(where=known, initial=0)) < 0:  # any shift will do, and 0 is taken
            values -= 1.01 * least
    confidence = _read_confidence(file.confidence, shot, stored.shape) if file.confidence else None
    return DepthMap(torch.from_numpy(np.where(known, values, np.float32(0))), confidence, file.kind)


def read_plane(path: Path, shot: Shot) -> np.ndarray:
    """(h, w) in its stored type, turned to lie as the photo's pixels do."""
    size = shot.camera.width, shot.camera.height
    values = _read_array(path, size)
    if values.ndim == 3 and len(values) == 1:  # a network's batch of one
        values = values[0]
    elif values.ndim == 3 and values.shape[2] <= 4:
        colors = values[..., : 3 if values.shape[2] > 2 else 1]
        if not np.array_equal(colors.min(2), colors.max(2), equal_nan=True):
            raise InputError(f"{path} is in colour, so it is a picture of depth. Export the values instead.")
        values = values[..., 0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        raise InputError(f"{path} holds {values.dtype} {values.shape}, not one number a pixel. {AGAIN}")
    values = undistorted(values, shot)
    if not _fits(values, size):
        turn = upright if shot.original else as_stored
        values = turn(values, read_orientation(shot.source))
    if not _fits(values, size):
        cause = (
            "width and height are swapped" if _fits(values.T, size) else "it is another photo's, or a crop"
        )
        raise InputError(
            f"{path} is {values.shape[1]} × {values.shape[0]}, but its photo {shot.photo} is {size[0]} × "
            f"{size[1]}: {cause}. A depth map may have any size, but must show what its photo shows."
        )
    return np.ascontiguousarray(values)


def _fits(values: np.ndarray, size: Size) -> bool:
    height, width = values.shape
    return same_shape((width, height), size) or abs(width * size[1] / (height * size[0]) - 1) < STRETCH


def _read_confidence(path: Path, shot: Shot, shape: tuple[int, ...]) -> torch.Tensor:
    stored = read_plane(path, shot)
    values = torch.from_numpy(np.nan_to_num(stored.astype(np.float32), posinf=0).clip(0))
    most = max(1.0, float(values.max()))
    if stored.dtype.kind in "ui":  # ARKit's three levels are 0, 1 and 2, or Polycam's 0, 127 and 255
        most = 2 if most <= 2 else max(most, 255 if most <= 255 else 65535)
    return torch.nn.functional.interpolate(values[None, None] / most, shape, mode="nearest-exact")[0, 0]


def _read_array(path: Path, size: Size) -> np.ndarray:
    with limits.reading(path):
        match path.suffix.lower():
            case ".npy":
                array = limits.map_array(path)
                limits.check_count(array.size, 4 * limits.MAX_PIXELS, "values", path)
                return np.array(array)
            case ".exr":
                return _read_exr(path)
            case ".bin":
                return _read_colmap(path)
            case ".depth":
                return _read_record3d(path, "<f4", size)
            case ".conf":
                return _read_record3d(path, "u1", size)
    with open_image(path) as image:
        return stored_pixels(image, "RGB" if image.mode == "P" else image.mode)


def _read_exr(path: Path) -> np.ndarray:
    exr = import_extra("OpenEXR", "depth", f"Reading {path}")
    try:
        low, high = exr.File(os.fsencode(path), header_only=True).header()["dataWindow"]
        limits.check_pixels(int(high[0]) - int(low[0]) + 1, int(high[1]) - int(low[1]) + 1, path)
        channels = exr.File(os.fsencode(path), separate_channels=True).channels()
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not an EXR file. {AGAIN}") from error
    names = [name for last in EXR_CHANNELS for name in channels if name.rpartition(".")[2] == last]
    names = [name for name in names if "depth" in name.lower()] or names
    if not names and len(channels) != 1:
        raise InputError(
            f"{path} has the channels {', '.join(channels)}. Export depth as its only one, or Z."
        )
    return channels[(names or list(channels))[0]].pixels


def _read_colmap(path: Path) -> np.ndarray:
    """`width&height&channels&`, and then float32 rows."""
    limits.check_count(path.stat().st_size, 4 * limits.MAX_PIXELS, "bytes", path)
    content = path.read_bytes()
    header = re.match(rb"(\d{1,9})&(\d{1,9})&1&", content)
    if not header or len(content) - header.end() != 4 * int(header[1]) * int(header[2]):
        raise InputError(f"{path} is cut short, or not a COLMAP depth map. {AGAIN}")
    return np.frombuffer(content, "<f4", offset=header.end()).reshape(int(header[2]), int(header[1]))


def _read_record3d(path: Path, dtype: str, size: Size) -> np.ndarray:
    """Bare rows under LZFSE, in the photo's proportions."""
    lzfse = import_extra("lzfse", "depth", f"Reading {path}")
    try:
        values = np.frombuffer(lzfse.decompress(path.read_bytes()), dtype)
        return values.reshape(-1, round(math.sqrt(len(values) * size[0] / size[1])))
    except (lzfse.error, ValueError) as error:
        raise InputError(f"{path} is damaged, or has another shape than its photo. {AGAIN}") from error
