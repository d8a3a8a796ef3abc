"""Photos or a video with no poses. They are estimated once and kept in the cache folder."""

import os
import time
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from recon.data.capture import Capture
from recon.data.formats import colmap
from recon.data.poses.estimate import estimate_poses
from recon.data.poses.footage import find_footage
from recon.errors import InputError

pose_seconds = ContextVar("pose_seconds", default=0.0)  # the wall time that this thread has spent on poses


def read(path: Path) -> Capture | None:
    if not (footage := find_footage(path)):
        return None
    if os.environ.get("GROUP_WORLD_SIZE", "1") != "1":  # torchrun's count of machines
        raise InputError(
            f"{path} has no poses, and each machine would estimate different ones. "
            "Run `recon poses` with --output first, and give every machine that scene."
        )
    start = time.perf_counter()
    result = estimate_poses(footage)
    pose_seconds.set(pose_seconds.get() + time.perf_counter() - start)
    capture = colmap.read(result.folder)
    if capture is None:
        raise InputError(f"The poses kept in {result.folder} are damaged. Delete that folder.")
    notes = [f"{path} has no poses of its own. {result.summary()}"]
    originals, copies = footage.originals(), result.folder / "images"
    shots = [
        replace(shot, original=originals.get(shot.photo.relative_to(copies).as_posix()))
        for shot in capture.shots
    ]
    return replace(capture, shots=shots, root=path if path.is_dir() else path.parent, notes=notes)
