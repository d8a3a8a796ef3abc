"""Tries lenses with more freedom on a sample of a model, and keeps those that explain it clearly better."""

from collections import Counter
from copy import copy

import numpy as np
import pycolmap
from pycolmap import Camera, Reconstruction

from recon.sfm.checks import turn_alike
from recon.sfm.graph import camera_of
from recon.sfm.mapping import adjust

POINTS_A_VIEW, TRACK_LENGTHS = 100, range(3, 13)
ZOOM_GAIN = 0.75  # the share of the error that is left, at most. Fitting noise leaves over 0.9
LEAST_ZOOM = 1.04
OPENCV_GAIN = 20  # times that from fitting noise, which is about one observation's error
MOST_TURN = 0.3  # degrees. A lens that turns the cameras further is bending the scene, as in a level flight
MOST_ASPECT = 0.005  # as rounding a shrunken photo's size gives. More means that the capture leaves it open


def better_lenses(model: Reconstruction) -> tuple[str, Reconstruction] | None:
    """What was found, and the sample with those lenses."""
    tracks = _sampled_points(model)
    if len(tracks) < POINTS_A_VIEW or any(camera.is_spherical() for camera in model.cameras.values()):
        return None
    shared = {key: camera_of(model.image(key)) for key in sorted(model.reg_image_ids())}
    error = _adjusted(model, tracks, shared).compute_mean_reprojection_error()

    own = _adjusted(model, tracks, {key: _renumbered(camera, key) for key, camera in shared.items()})
    zooms = [
        own.camera(key).mean_focal_length() / camera.mean_focal_length() for key, camera in shared.items()
    ]
    least, most = np.percentile(zooms, [5, 95])
    if own.compute_mean_reprojection_error() < ZOOM_GAIN * error and most > LEAST_ZOOM * least:
        return "The zoom changes between photos, so each gets a lens of its own", own

    if all(camera.model_name == "SIMPLE_RADIAL" for camera in shared.values()):
        finer = _adjusted(model, tracks, {key: _as_opencv(camera) for key, camera in shared.items()})
        aspects = np.array(
            [camera.focal_length_x / camera.focal_length_y for camera in finer.cameras.values()]
        )
        gain = (1 - finer.compute_mean_reprojection_error() / error) * finer.compute_num_observations()
        if (
            gain > OPENCV_GAIN
            and np.abs(aspects - 1).max() < MOST_ASPECT
            and turn_alike(model, finer, MOST_TURN)
        ):
            return "OpenCV's lens model fits better than one radial coefficient", finer
    return None


def _renumbered(camera: Camera, key: int) -> Camera:
    camera = copy(camera)
    camera.camera_id = key
    return camera


def _as_opencv(camera: Camera) -> Camera:
    camera, (focal, cx, cy, k) = copy(camera), camera.params
    camera.model, camera.params = pycolmap.CameraModelId.OPENCV, [focal, focal, cx, cy, k, 0, 0, 0]
    return camera


def _sampled_points(model: Reconstruction) -> list[pycolmap.Point3D]:
    seen: Counter[int] = Counter()
    points = []
    for point in map(model.point3D, np.random.default_rng(0).permutation(sorted(model.point3D_ids()))):
        if point.track.length() in TRACK_LENGTHS:
            photos = [element.image_id for element in point.track.elements]
            if min(seen[photo] for photo in photos) < POINTS_A_VIEW:
                seen.update(photos)
                points.append(point)
    return points


def _adjusted(
    model: Reconstruction, points: list[pycolmap.Point3D], cameras: dict[int, Camera]
) -> Reconstruction:
    """Those points, and the model's images with those cameras."""
    sample = Reconstruction()
    tracks = [pycolmap.Track() for _ in points]
    pixels: dict[int, list[np.ndarray]] = {key: [] for key in cameras}
    for point, track in zip(points, tracks, strict=True):
        for element in point.track.elements:
            key = element.image_id
            track.add_element(key, len(pixels[key]))
            pixels[key].append(model.image(key).point2D(element.point2D_idx).xy)
    for key, camera in cameras.items():
        if not sample.exists_camera(camera.camera_id):
            sample.add_camera_with_trivial_rig(camera)
        image = model.image(key)
        bare = pycolmap.Image(
            image.name, np.reshape(pixels[key], (-1, 2)), camera_id=camera.camera_id, image_id=key
        )
        sample.add_image_with_trivial_frame(bare, image.cam_from_world())
    for point, track in zip(points, tracks, strict=True):
        sample.add_point3D(point.xyz, track)
    adjust(sample)
    sample.update_point_3d_errors()
    return sample
