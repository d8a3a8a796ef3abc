"""Runs COLMAP's pipeline. It is a program of its own, which reads its job as a line of JSON.

That way Ctrl-C stops it at once, a crash in native code becomes a message, and its log drives the progress
bars. It imports nothing from recon, so it starts without torch.
"""

import json
import math
import os
import sys
import threading
from pathlib import Path
from typing import Any

FEATURE_IMAGE_SIZE = 1600
MAX_FEATURE_THREADS = 8  # each holds a photo's whole scale space
PLACED_ENOUGH = 0.9
FISHEYE_DIAGONAL = math.radians(140)  # an action camera's field of view


def run(job: dict[str, Any]) -> None:
    import pycolmap

    images, work, threads = Path(job["images"]), Path(job["work"]), job["threads"]
    database, count = work / "database.db", sum(map(len, job["cameras"]))
    pycolmap.logging.logtostderr = True
    pycolmap.set_random_seed(0)

    # COLMAP skips the features and matches that the database already holds.
    announce("Finding features")
    for names in job["cameras"]:
        pycolmap.extract_features(
            database,
            images,
            names,
            pycolmap.CameraMode.SINGLE,
            pycolmap.ImageReaderOptions(camera_model=job["camera_model"]),
            pycolmap.FeatureExtractionOptions(
                max_image_size=FEATURE_IMAGE_SIZE, num_threads=min(threads, MAX_FEATURE_THREADS)
            ),
        )

    if job["camera_model"] == "OPENCV_FISHEYE":
        with pycolmap.Database.open(database) as opened:
            guess_fisheye_focals(opened)

    announce("Matching photos")
    # A window over all the photos is exhaustive matching, but logs each photo as it goes.
    pairing = {"overlap": count, "quadratic_overlap": False} if job["exhaustive"] else {"overlap": 10}
    pycolmap.match_sequential(
        database,
        pycolmap.FeatureMatchingOptions(num_threads=threads),
        pycolmap.SequentialPairingOptions(**pairing),
    )

    announce("Placing cameras")
    with pycolmap.Database.open(database) as opened:
        focals_known = all(camera.has_prior_focal_length for camera in opened.read_all_cameras())
        matched = opened.num_inlier_matches() > 0
    if not matched:
        return
    if not focals_known:
        pycolmap.calibrate_view_graph(database)
    together = pycolmap.GlobalPipelineOptions(num_threads=threads, random_seed=0)
    models = list(pycolmap.global_mapping(database, images, work / "global", together).values())
    if max(map(size, models), default=0) < PLACED_ENOUGH * count:
        announce("Placing cameras one by one")
        in_turn = pycolmap.IncrementalPipelineOptions(num_threads=threads, random_seed=0, min_model_size=3)
        models += pycolmap.incremental_mapping(database, images, work / "incremental", in_turn).values()
    if models and size(best := max(models, key=size)):
        best.extract_colors_for_all_images(images)
        (work / "sparse" / "0").mkdir(parents=True, exist_ok=True)
        best.write_binary(work / "sparse" / "0")


def guess_fisheye_focals(database: Any) -> None:
    """COLMAP rejects every match of a fisheye whose focal length it was not told. It refines a guess."""
    for camera in database.read_all_cameras():
        if not camera.has_prior_focal_length:
            camera.focal_length = math.hypot(camera.width, camera.height) / FISHEYE_DIAGONAL
            camera.has_prior_focal_length = True
            database.update_camera(camera)


def size(model: Any) -> int:
    return model.num_reg_images() if model.num_points3D() else 0


def announce(stage: str) -> None:
    print(f"\nstage: {stage}", file=sys.stderr, flush=True)


def exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, even if it was killed
    os._exit(1)


if __name__ == "__main__":
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    run(request)
