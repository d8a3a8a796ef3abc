"""One module a format. Each has `read(path)`, which returns None where the path is not in that format."""

import os
from collections.abc import Callable
from pathlib import Path

from recon.data.capture import Capture
from recon.data.formats import colmap, transforms
from recon.errors import InputError

# In the order tried. LLFF and `transforms.json` folders often keep the COLMAP model that they were made from.
READERS: dict[str, Callable[[Path], Capture | None]] = {
    "blender": transforms.read_split,
    "colmap": colmap.read,
    "transforms": transforms.read,
}


def read_capture(path: Path, format_name: str | None = None) -> tuple[str, Capture]:
    if not os.path.exists(path):
        raise InputError(f"scene.path: {path} does not exist. Point it at the capture's folder.")
    for name in [format_name] if format_name else READERS:
        if capture := READERS[name](path):
            return name, capture
    if format_name:
        raise InputError(f"{path} holds no {format_name} capture. Remove scene.format to have it detected.")
    raise InputError(
        f"scene.path: {path} holds no capture. Point it at a folder with a COLMAP model (sparse/0), "
        "transforms.json, transforms_train.json, poses_bounds.npy, intrinsics.txt or photos, or at a video."
    )
