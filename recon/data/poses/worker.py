"""Runs COLMAP's pipeline. It is a program of its own, which reads its job as a line of JSON.

That way Ctrl-C stops it at once, a crash in native code becomes a message, and its log drives the progress
bars. It imports nothing from recon, so pycolmap's OpenMP runtime never meets torch's.
"""

import json
import math
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

FEATURE_IMAGE_SIZE = 1600
MAX_FEATURE_THREADS = 8  # each holds a photo's whole scale space
PLACED_ENOUGH = 0.9
FISHEYE_DIAGONAL = math.radians(140)  # an action camera's field of view
FAINT_FEATURES = {"peak_threshold": 0.001}  # affine shapes would place more photos, but some of them wrongly


def run(job: dict[str, Any]) -> None:
    """Makes one of the job's attempts after another, until enough photos are placed."""
    import pycolmap

    work, count = Path(job["work"]), sum(map(len, job["cameras"]))
    pycolmap.logging.logtostderr = True
    pycolmap.set_random_seed(0)
    best = None
    for number, attempt in enumerate(job["attempts"]):
        if size(best) >= attempt["unless_placed"] * count:
            break
        if number:
            announce(f"Placed only {size(best)} of {count} photos, so trying {attempt['name']}")
        # COLMAP skips the features and matches that the database already holds.
        database = work / ("faint.db" if attempt["faint"] else "database.db")
        find_features(job, database, FAINT_FEATURES if attempt["faint"] else {})
        match(database, attempt["window"], job["threads"])
        best = max(best, place(job, database, work / f"attempt-{number}", count), key=size)
    if best is not None:
        for image_id in best.reg_image_ids():  # one by one, since pycolmap 4.0 would take every core
            best.extract_colors_for_image(image_id, job["images"])
        (work / "sparse" / "0").mkdir(parents=True, exist_ok=True)
        best.write_binary(work / "sparse" / "0")


def find_features(job: dict[str, Any], database: Path, sift: dict[str, Any]) -> None:
    import pycolmap

    announce("Finding features")
    threads = min(job["threads"], MAX_FEATURE_THREADS)
    for names in job["cameras"]:
        pycolmap.extract_features(
            database,
            job["images"],
            names,
            pycolmap.CameraMode.SINGLE,
            pycolmap.ImageReaderOptions(camera_model=job["camera_model"]),
            pycolmap.FeatureExtractionOptions(
                max_image_size=FEATURE_IMAGE_SIZE, num_threads=threads, sift=sift
            ),
        )
    if job["camera_model"] == "OPENCV_FISHEYE":
        with pycolmap.Database.open(database) as opened:
            guess_fisheye_focals(opened)


def match(database: Path, window: int | None, threads: int) -> None:
    """Each photo with the next `window`, or else with those 1, 2, 4, ... 512 later.

    A window over all the photos is exhaustive matching, but logs each photo as it goes.
    """
    import pycolmap

    announce("Matching photos")
    pairing = pycolmap.SequentialPairingOptions(overlap=window or 10, quadratic_overlap=not window)
    pycolmap.match_sequential(database, pycolmap.FeatureMatchingOptions(num_threads=threads), pairing)


def place(job: dict[str, Any], matches: Path, folder: Path, count: int) -> Any:
    """The largest model, or None."""
    import pycolmap

    announce("Placing cameras")
    with pycolmap.Database.open(matches) as opened:
        focals_known = all(camera.has_prior_focal_length for camera in opened.read_all_cameras())
        if not opened.num_inlier_matches():
            return None
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    database = shutil.copy(
        matches, folder
    )  # focal lengths from too few matches must not outlive this attempt
    if not focals_known:
        pycolmap.calibrate_view_graph(database)
    options = {"num_threads": job["threads"], "random_seed": 0}
    together = pycolmap.GlobalPipelineOptions(**options)
    models = list(pycolmap.global_mapping(database, job["images"], folder / "global", together).values())
    if max(map(size, models), default=0) < PLACED_ENOUGH * count:
        announce("Placing cameras one by one")
        in_turn = pycolmap.IncrementalPipelineOptions(**options, min_model_size=3)
        models += pycolmap.incremental_mapping(database, job["images"], folder / "in-turn", in_turn).values()
    return max([None, *models], key=size)


def guess_fisheye_focals(database: Any) -> None:
    """COLMAP rejects every match of a fisheye whose focal length it was not told. It refines a guess."""
    for camera in database.read_all_cameras():
        if not camera.has_prior_focal_length:
            camera.focal_length = math.hypot(camera.width, camera.height) / FISHEYE_DIAGONAL
            camera.has_prior_focal_length = True
            database.update_camera(camera)


def size(model: Any) -> int:
    return model.num_reg_images() if model is not None and model.num_points3D() else 0


def announce(stage: str) -> None:
    print(f"\nstage: {stage}", file=sys.stderr, flush=True)


def exit_with_parent() -> None:
    """The parent's end of standard input closes even if it is killed.

    On Windows, a library that loads while a thread waits on standard input hangs. So the thread waits on a
    copy, and standard input itself becomes the null device.
    """
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    request = json.loads(sys.stdin.readline())
    exit_with_parent()
    run(request)
