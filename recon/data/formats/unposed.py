"""Photos or a video with no poses. They are estimated once and kept in the cache folder."""

import os
import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from recon.data.capture import Capture
from recon.data.formats import colmap
from recon.data.poses.estimate import estimate_poses, image_names, kept_scenes
from recon.data.poses.footage import TIMED_FRAME, Footage, find_footage
from recon.data.poses.sources import find_masks
from recon.data.poses.trained import Cameras, has_cameras, with_cameras
from recon.data.settings import SceneSettings
from recon.errors import InputError

pose_seconds = ContextVar("pose_seconds", default=0.0)  # the wall time that this thread has spent on poses


def read(path: Path, settings: SceneSettings | None = None, trained: Cameras | None = None) -> Capture | None:
    """`settings` say which masks to heed. `trained` are the cameras of a run, which it must get again."""
    settings = settings or SceneSettings(path=path)
    if trained and (kept := read_kept(settings, trained)):
        return kept
    if not (footage := _footage(settings)):
        return None
    if os.environ.get("GROUP_WORLD_SIZE", "1") != "1":  # torchrun's count of machines
        raise InputError(
            f"{path} has no poses, and each machine would estimate different ones. "
            "Run `recon poses` with --output first, and give every machine that scene."
        )
    if trained and all(name.startswith(TIMED_FRAME) for name in trained):  # a run of an earlier release
        footage = replace(footage, by_time=True)
    start = time.perf_counter()
    result = estimate_poses(footage, find_masks(footage, settings))
    pose_seconds.set(pose_seconds.get() + time.perf_counter() - start)
    capture = colmap.read(result.folder)
    if capture is None:
        raise InputError(f"The poses kept in {result.folder} are damaged. Delete that folder.")
    if trained:
        copies = result.folder / "images"
        capture = with_cameras(capture, [copies / name for name in image_names(copies)], trained)
    capture.notes.insert(0, f"{path} has no poses of its own. {result.summary()}")
    return _as_given(capture, footage, path)


def read_kept(settings: SceneSettings, trained: Cameras) -> Capture | None:
    """The estimate that a run began with, if the cache still has it."""
    with suppress(InputError):
        if footage := _footage(settings):
            for capture in map(colmap.read, kept_scenes(footage)):
                if capture and has_cameras(capture, trained):
                    return _as_given(capture, footage, settings.path)
    return None


def _footage(settings: SceneSettings) -> Footage | None:
    return find_footage(settings.path, [folder for folder in (settings.masks, settings.depth) if folder])


def _as_given(capture: Capture, footage: Footage, path: Path) -> Capture:
    """Masks and depth maps belong to the user's folder and files, not to the kept copies."""
    originals, copies = footage.originals(), capture.root / "images"
    shots = [
        replace(shot, original=originals.get(shot.photo.relative_to(copies).as_posix()))
        for shot in capture.shots
    ]
    return replace(capture, shots=shots, root=path if path.is_dir() else path.parent)
