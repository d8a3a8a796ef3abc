"""Writes a COLMAP scene from footage. A run that was stopped continues, and one that finished is kept.

The folder holds `poses.json` (what it was made from), `images/` and, from the moment it is whole, `sparse/0`.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from recon.data import limits
from recon.data.files import entries
from recon.data.formats import colmap_binary
from recon.data.poses import worker
from recon.data.poses.footage import Footage, camera_signature
from recon.errors import InputError
from recon.kernels.cache import cache_folder

log = logging.getLogger(__name__)

CAMERA_MODELS = {
    "pinhole": "PINHOLE",
    "radial": "SIMPLE_RADIAL",
    "opencv": "OPENCV",
    "fisheye": "OPENCV_FISHEYE",
}
MAX_EXHAUSTIVE_PHOTOS = 50
MAX_PAIRS = 125_000  # that a second attempt matches: all those of 500 photos
MOST = 0.75  # with this share placed, the rest are more likely strays than worth matching everything again
MIN_PHOTOS = 3
ADVICE = "Neighbouring photos need to overlap by two thirds, show texture, and be taken from different spots."
NO_PYCOLMAP = (
    "`pip install pycolmap` works with Python up to 3.14, on x86-64 Linux or Windows and on macOS 14 or "
    "later. Elsewhere, run COLMAP itself, or `recon poses --output FOLDER` on such a machine, and train on "
    "the folder that it makes."
)


@dataclass(frozen=True)
class PoseOptions:
    lens: str = "radial"
    matching: Literal["auto", "exhaustive", "sequential"] = "auto"
    video_frames: int = 150


@dataclass(frozen=True)
class PoseResult:
    folder: Path
    placed: list[str]
    unplaced: list[str]
    error: float  # the mean over points, in pixels

    def summary(self) -> str:
        total = len(self.placed) + len(self.unplaced)
        return (
            f"Placed {len(self.placed)} of {total} photos, with a reprojection error of {self.error:.2f} px"
        )


def estimate_poses(
    footage: Footage, output: Path | None = None, options: PoseOptions | None = None
) -> PoseResult:
    """With no `output`, the scene goes into the cache folder, under a name that the footage determines."""
    options = options or PoseOptions()
    if not footage.is_video and len(footage.files) < MIN_PHOTOS:
        raise InputError(f"{footage} has no poses, and estimating them takes {MIN_PHOTOS} photos. Add more.")
    recipe = {"footage": footage.fingerprint(), **asdict(options)}
    folder = output or cache_folder() / "poses" / hashlib.sha256(repr(recipe).encode()).hexdigest()[:20]
    _check_ours(folder, recipe)
    if not (folder / "sparse").exists() and not find_spec("pycolmap"):
        raise InputError(
            f"Estimating poses for {footage} needs pycolmap, which is not installed. {NO_PYCOLMAP}"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            log.info(f"Waiting for another process, which is estimating the poses in {folder}")
            lock.acquire()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another folder.") from error
    try:
        _check_ours(folder, recipe)
        if not (folder / "sparse").exists():
            log.info(f"Estimating poses for {footage}. They will be kept in {folder}")
            _estimate(footage, folder, options, recipe)
        return _report(folder)
    finally:
        lock.release()


def _check_ours(folder: Path, recipe: dict[str, Any]) -> None:
    record = folder / "poses.json"
    if entries(folder) and not (record.is_file() and limits.read_json(record) == recipe):
        raise InputError(
            f"{folder} already holds files that were not made from these photos and options. "
            "It was left untouched: choose a new folder with --output."
        )


def _estimate(footage: Footage, folder: Path, options: PoseOptions, recipe: dict[str, Any]) -> None:
    images, work = folder / "images", folder / ".unfinished"
    work.mkdir(exist_ok=True)
    if not images.exists():
        shutil.rmtree(work)  # it may hold half of any footage
        (work / "images").mkdir(parents=True)
        try:
            for name, content in footage.images(options.video_frames):
                (work / "images" / name).parent.mkdir(exist_ok=True)
                (work / "images" / name).write_bytes(content)
        except BaseException:
            shutil.rmtree(work)
            raise
        (work / "poses.json").write_text(json.dumps(recipe, indent=2), encoding="utf-8")
        (work / "poses.json").replace(folder / "poses.json")
        (work / "images").rename(images)

    names = _image_names(images)
    if len(names) < MIN_PHOTOS:
        raise InputError(f"{footage} gave only {len(names)} frames. Use a longer video.")
    cameras: dict[object, list[str]] = {}
    for name in names:
        cameras.setdefault(camera_signature(images / name), []).append(name)
    job = {
        "images": str(images.absolute()),
        "work": str(work.absolute()),
        "cameras": list(cameras.values()),
        "camera_model": CAMERA_MODELS[options.lens],
        "attempts": _attempts(len(names), options.matching, footage.is_video),
        "threads": torch.get_num_threads(),
    }
    shutil.rmtree(work / "sparse", ignore_errors=True)
    _run_worker(job, len(names), work / "colmap.log")
    if not (work / "sparse").exists():
        raise InputError(f"None of the {len(names)} photos from {footage} could be placed. {ADVICE}")
    (work / "sparse").rename(folder / "sparse")
    shutil.rmtree(work, ignore_errors=True)  # on Windows, a virus scanner may hold a file open


def _attempts(count: int, matching: str, is_video: bool) -> list[dict[str, Any]]:
    """From cheap to costly. Each is made unless that share of the photos has been placed."""
    every_pair = matching == "exhaustive" or (
        matching == "auto" and count <= MAX_EXHAUSTIVE_PHOTOS and not is_video
    )
    attempt = {
        "name": "",
        "window": count if every_pair else None,
        "faint": False,
        "unless_placed": worker.PLACED_ENOUGH,
    }
    attempts = [attempt]
    if matching == "auto" and not every_pair:
        window = count if count * (count - 1) <= 2 * MAX_PAIRS else MAX_PAIRS // count
        attempts.append(
            attempt | {"name": "all pairs" if window == count else "more pairs", "window": window}
        )
    return [*attempts, attempts[-1] | {"name": "fainter features", "faint": True, "unless_placed": MOST}]


def _run_worker(job: dict[str, Any], count: int, log_file: Path) -> None:
    command = [sys.executable, "-P", worker.__file__]
    with (
        log_file.open("a", encoding="utf-8") as record,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(job["threads"])),
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            print(json.dumps(job), file=process.stdin, flush=True)
            record.writelines(_with_progress(process.stdout, count))
            process.wait()
        finally:
            process.kill()
    if process.returncode:
        raise InputError(
            f"COLMAP stopped with status {process.returncode}; its log is {log_file}. "
            f"Run again to continue, or delete {log_file.parent} to start afresh."
        )


def _with_progress(lines: Iterable[str], count: int) -> Iterable[str]:
    """Passes the worker's log through. Each stage gets a line of our log and, on a terminal, a bar."""
    bar = tqdm(disable=True)
    try:
        for line in lines:
            if line.startswith("stage: "):
                stage = line.removeprefix("stage: ").strip()
                bar.close()
                log.info(stage)
                layout = "{desc}: {elapsed}{postfix}" if stage.startswith("Placing") else None
                bar = tqdm(desc=stage, total=count, leave=False, disable=None, bar_format=layout)
            elif re.search(r"(?:Processed file|(?:Processing|Matching) image) \[\d+/", line):
                bar.update()
            elif step := re.search(r"=== Running (.*) ===", line):
                bar.set_postfix_str(step[1])
            else:
                bar.update(0)
            yield line
    finally:
        bar.close()


def _image_names(images: Path) -> list[str]:
    files = (file for entry in entries(images) for file in entries(entry) or [entry] if file.is_file())
    return [file.relative_to(images).as_posix() for file in files]


def _report(folder: Path) -> PoseResult:
    model = colmap_binary.read_model(folder / "sparse" / "0")
    placed = {image.name for image in model.images.values()}
    unplaced = [name for name in _image_names(folder / "images") if name not in placed]
    if unplaced:
        log.warning(f"These photos could not be placed, and are left out: {', '.join(unplaced)}. {ADVICE}")
    return PoseResult(folder, sorted(placed), unplaced, float(model.points[:, 6].mean()))
