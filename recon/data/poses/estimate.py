"""Writes a COLMAP scene from footage. A run that was stopped continues, and one that finished is kept.

The folder holds `poses.json` (what it was made from), `images/` and, from the moment it is whole, `sparse/0`.
"""

import hashlib
import json
import logging
import os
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
from recon.data.camera import Camera
from recon.data.capture import blaming, number
from recon.data.files import entries
from recon.data.formats import colmap, colmap_binary
from recon.data.photos import read_header
from recon.data.poses import dual_fisheye
from recon.data.poses.footage import Footage
from recon.data.poses.sources import Masks, by_number, describe, find_layouts
from recon.errors import InputError
from recon.kernels.cache import cache_folder
from recon.sfm.job import DOUBTS_FILE, ORIGIN_FILE, STAGE, STEP, Job, Source

log = logging.getLogger(__name__)

CAMERA_MODELS = {
    "pinhole": "PINHOLE",
    "radial": "SIMPLE_RADIAL",
    "opencv": "OPENCV",
    "fisheye": "OPENCV_FISHEYE",
    "equirectangular": "EQUIRECTANGULAR",
}
METHOD = 2  # part of the name in the cache, so that new runs get no poses that an older one found
MIN_PHOTOS = 3
# Or glibc hands each photo's scale space back to the system, and faults it in again.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
ADVICE = "Neighbouring photos need to overlap by two thirds, show texture, and be taken from different spots."
ADVICE_360 = "Neighbouring panoramas need to show the same textured things. Take one every half metre or so."
NO_PYCOLMAP = (
    "`pip install pycolmap opencv-python-headless` works with Python up to 3.14, on x86-64 Linux or Windows "
    "and on macOS 14 or later. Elsewhere, run COLMAP itself, or `recon poses --output FOLDER` on such a "
    "machine, and train on the folder that it makes."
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
    footage: Footage, masks: Masks, output: Path | None = None, options: PoseOptions | None = None
) -> PoseResult:
    """With no `output`, the scene goes into the cache folder, under a name that the footage determines."""
    options = options or PoseOptions()
    if not footage.is_video and len(footage.files) < MIN_PHOTOS:
        raise InputError(f"{footage} has no poses, and estimating them takes {MIN_PHOTOS} photos. Add more.")
    recipe = {"footage": footage.fingerprint(), **asdict(options)}
    recipe |= {"masks": masks.fingerprint()} if masks.files else {}
    recipe |= {"spacing": "motion"} if footage.is_video and not footage.by_time else {}
    folder = (
        output or cache_folder() / "poses" / hashlib.sha256(repr((METHOD, recipe)).encode()).hexdigest()[:20]
    )
    _check_ours(folder, recipe)
    if not (folder / "sparse").exists() and not (find_spec("pycolmap") and find_spec("cv2")):
        raise InputError(
            f"Estimating poses for {footage} needs pycolmap and OpenCV, and one is missing. {NO_PYCOLMAP}"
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
            _estimate(footage, masks, folder, options, recipe)
        return _report(folder)
    finally:
        lock.release()


def kept_scenes(footage: Footage) -> list[Path]:
    """All in the cache folder that were made from it, in whatever way."""
    mark, records = footage.fingerprint().encode(), sorted(cache_folder().glob("poses/*/poses.json"))
    return [record.parent for record in records if mark in record.read_bytes()]


def read_origin(model: Path) -> tuple[float, ...] | None:
    """Latitude, longitude and altitude, if GPS put the model in that folder into metres."""
    if not (path := model / ORIGIN_FILE).is_file() or not (model.parent.parent / "poses.json").is_file():
        return None
    values = limits.read_json(path)
    with blaming(path):
        return tuple(number(values, key) for key in ("latitude", "longitude", "altitude"))


def _check_ours(folder: Path, recipe: dict[str, Any]) -> None:
    record = folder / "poses.json"
    if entries(folder) and not (record.is_file() and limits.read_json(record) == recipe):
        raise InputError(
            f"{folder} already holds files that were not made from these photos and options. "
            "It was left untouched: choose a new folder with --output."
        )


def _estimate(
    footage: Footage, masks: Masks, folder: Path, options: PoseOptions, recipe: dict[str, Any]
) -> None:
    images, work = folder / "images", folder / ".unfinished"
    work.mkdir(exist_ok=True)
    if not images.exists():
        shutil.rmtree(work)  # it may hold half of any footage
        (work / "images").mkdir(parents=True)
        try:
            for name, content in footage.images(options.video_frames):
                (work / "images" / name).parent.mkdir(parents=True, exist_ok=True)
                (work / "images" / name).write_bytes(content)
            layouts = find_layouts(work / "images", image_names(work / "images"), footage, options.lens)
            if unstitched := [name for name, layout in layouts.items() if layout == "dual-fisheye"]:
                _stitch(sorted(unstitched, key=by_number), masks, work, options)
        except BaseException:
            shutil.rmtree(work)
            raise
        (work / "poses.json").write_text(json.dumps(recipe, indent=2), encoding="utf-8")
        (work / "poses.json").replace(folder / "poses.json")
        (work / "images").rename(images)

    names = image_names(images)
    if len(names) < MIN_PHOTOS:
        raise InputError(f"{footage} gave only {len(names)} frames. Use a longer video.")
    job = Job(
        str(images.absolute()),
        str(work.absolute()),
        describe(images, names, footage, masks, work, find_layouts(images, names, footage, options.lens)),
        CAMERA_MODELS[options.lens],
        options.matching,
        torch.get_num_threads(),
    )
    shutil.rmtree(work / "sparse", ignore_errors=True)
    _run_worker(job, work / "colmap.log")
    if not (work / "sparse").exists():
        advice = ADVICE_360 if all(photo.is_panorama for photo in job.photos) else ADVICE
        raise InputError(f"None of the {len(names)} photos from {footage} could be placed. {advice}")
    (work / "sparse").rename(folder / "sparse")
    shutil.rmtree(work, ignore_errors=True)  # on Windows, a virus scanner may hold a file open


def _stitch(names: list[str], masks: Masks, work: Path, options: PoseOptions) -> None:
    """Those of `work`/images, which are dual fisheye pictures."""
    if masks.files:
        raise InputError(
            "The masks of dual fisheye pictures are not read. Move them away, run `recon poses` with "
            "--output, and mask the panoramas that it makes."
        )
    files, lenses = [work / "images" / name for name in names], (work / "lenses").absolute()
    if len({read_header(file).size for file in files}) > 1:
        raise InputError("The dual fisheye pictures have several sizes. Use those of one camera and mode.")

    def place(photos: list[Source]) -> dict[str, Camera]:
        model, threads = CAMERA_MODELS["fisheye"], torch.get_num_threads()
        log_file = work.parent / ".lenses.log"  # it outlives `work`
        _run_worker(
            Job(str(lenses / "images"), str(lenses), photos, model, options.matching, threads), log_file
        )
        log_file.unlink()
        capture = colmap.read(lenses) if (lenses / "sparse").exists() else None
        return {shot.photo.name: shot.camera for shot in capture.shots} if capture else {}

    log.info(f"Finding the lenses of {len(names)} dual fisheye pictures, to stitch them")
    dual_fisheye.stitch(files, lenses, place)


def _run_worker(job: Job, log_file: Path) -> None:
    command = [sys.executable, "-P", "-m", "recon.sfm"]
    # It matches a pair on each thread.
    environment = {"OMP_NUM_THREADS": str(job.threads), "OPENBLAS_NUM_THREADS": "1", **KEEP_FREED_MEMORY}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # so that it finds this recon
    with (
        log_file.open("a", encoding="utf-8") as record,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=os.environ | environment,
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            print(json.dumps(asdict(job)), file=process.stdin, flush=True)
            record.writelines(_with_progress(process.stdout))
            process.wait()
        finally:
            process.kill()
    if process.returncode:
        raise InputError(
            f"Estimating poses stopped with status {process.returncode}; its log is {log_file}. "
            f"Run again to continue, or delete {log_file.parent} to start afresh."
        )


def _with_progress(lines: Iterable[str]) -> Iterable[str]:
    """Passes the worker's log through. Each stage gets a line of our log and, on a terminal, a bar."""
    bar = tqdm(disable=True)
    try:
        for line in lines:
            if line.startswith(STAGE):
                steps, stage = line.removeprefix(STAGE).strip().split(" ", 1)
                bar.close()
                log.info(stage)
                layout = None if int(steps) else "{desc}: {elapsed}"
                bar = tqdm(desc=stage, total=int(steps), leave=False, disable=None, bar_format=layout)
            bar.update(line.strip() == STEP)
            if line.strip() not in ("", STEP):
                yield line
    finally:
        bar.close()


def image_names(folder: Path) -> list[str]:
    return [
        name
        for entry in entries(folder)
        for name in (
            [entry.name] if entry.is_file() else (f"{entry.name}/{inner}" for inner in image_names(entry))
        )
    ]


def _report(folder: Path) -> PoseResult:
    model = colmap_binary.read_model(folder / "sparse" / "0")
    placed = {image.name for image in model.images.values()}
    unplaced = [name for name in image_names(folder / "images") if name not in placed]
    if unplaced:
        log.warning(f"These photos could not be placed, and are left out: {', '.join(unplaced)}. {ADVICE}")
    if (doubts := folder / "sparse" / "0" / DOUBTS_FILE).exists():
        for doubt in limits.read_json(doubts)["doubts"]:
            log.warning(doubt)
    return PoseResult(folder, sorted(placed), unplaced, float(model.points[:, 6].mean()))
