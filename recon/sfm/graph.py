"""The view graph: each photo's features, and the matches between photos that a geometry explains.

All of it is kept on disk as it is found, so a run that was stopped continues. Photo i has the id i + 1.
"""

import math
import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import pycolmap
from PIL import Image

from recon.sfm.features import Features, find_features
from recon.sfm.job import Job, Source, announce, counted
from recon.sfm.matching import match

Pair = tuple[int, int]

MAX_FEATURE_THREADS = 8  # each holds a photo's whole scale space
FISHEYE_DIAGONAL = math.radians(140)  # an action camera's field of view
FEWEST_MATCHES, SAMPLED_MATCHES = 15, 150
RANSAC = {
    "max_error": 3.0,
    "min_num_trials": 20,
    "max_num_trials": 200,
    "confidence": 0.995,
    "random_seed": 0,
}


class ViewGraph:
    def __init__(self, job: Job, folder: Path, use_masks: bool) -> None:
        self.job, self.folder, self.count = job, folder, len(job.photos)
        self.database = folder / "matches.db"
        self.features = lru_cache(256)(self._stored_features)
        self.tried: dict[Pair, int] = {}  # with how many features
        folder.mkdir(exist_ok=True)
        announce("Finding features", self.count)
        with ThreadPoolExecutor(min(job.threads, MAX_FEATURE_THREADS)) as pool:
            list(counted(pool.map(self._store_features, range(self.count), [use_masks] * self.count)))
        lenses = {lens: self._camera(photo) for lens, photo in {p.lens: p for p in job.photos}.items()}
        self.cameras = [lenses[photo.lens] for photo in job.photos]
        with pycolmap.Database.open(self.database) as database:
            if not database.num_images():
                self._write_photos(database)

    def match(self, pairs: Iterable[Pair], features: int) -> None:
        """Among that many features of each photo. Pairs that were tried with as many are skipped."""
        new = sorted({(min(p), max(p)) for p in pairs if p[0] != p[1]})
        new = [pair for pair in new if self.tried.get(pair, 0) < features]
        with pycolmap.Database.open(self.database) as database, ThreadPoolExecutor(self.job.threads) as pool:
            wanted = [
                (i, j)
                for i, j in new
                if (i, j) in self.tried or not database.exists_two_view_geometry(i + 1, j + 1)
            ]
            announce("Matching photos", len(wanted))
            found = pool.map(self._geometry, wanted, [features] * len(wanted))
            for (i, j), geometry in zip(wanted, counted(found), strict=True):
                with pycolmap.DatabaseTransaction(database):
                    database.delete_two_view_geometry(i + 1, j + 1)
                    database.write_two_view_geometry(i + 1, j + 1, geometry)
        self.tried |= dict.fromkeys(new, features)

    def matched(self, fewest: int = 1) -> list[Pair]:
        with pycolmap.Database.open(self.database) as database:
            ids, counts = database.read_two_view_geometry_num_inliers()
        pairs = map(pycolmap.pair_id_to_image_pair, ids)
        return [(i - 1, j - 1) for (i, j), count in zip(pairs, counts, strict=True) if count >= fewest]

    def loaded(self) -> pycolmap.DatabaseCache:
        with pycolmap.Database.open(self.database) as database:
            return pycolmap.DatabaseCache.create(
                database, pycolmap.DatabaseCacheOptions(min_num_matches=FEWEST_MATCHES)
            )

    def with_lenses_of(self, model: pycolmap.Reconstruction) -> Self:
        """The same features and matches. Photos that the model lacks share the lenses that they had."""
        other = copy(self)
        other.database = self.folder / "other-lenses.db"
        other.cameras = [copy(camera) for camera in self.cameras]
        for camera in other.cameras:
            camera.camera_id += self.count
        for key in model.reg_image_ids():
            other.cameras[key - 1] = camera_of(model.image(key))
        other.database.unlink(missing_ok=True)
        with (
            pycolmap.Database.open(self.database) as source,
            pycolmap.Database.open(other.database) as database,
        ):
            other._write_photos(database)
            for i, j in self.matched():
                database.write_two_view_geometry(i + 1, j + 1, source.read_two_view_geometry(i + 1, j + 1))
        return other

    def calibrated(self, folder: Path) -> Path:
        """A database in which all pairs have essential matrices. If that takes guessing focal lengths, it is
        a copy in `folder`, since a guess from few matches must not outlive an attempt."""
        if all(camera.has_prior_focal_length for camera in self.cameras):
            return self.database
        path = Path(shutil.copy(self.database, folder))
        pycolmap.calibrate_view_graph(
            path, pycolmap.ViewGraphCalibrationOptions(reestimate_relative_pose=False)
        )
        with pycolmap.Database.open(self.database) as source, pycolmap.Database.open(path) as database:
            for i, j in self.matched():
                one, other = (database.read_camera(self.cameras[k].camera_id) for k in (i, j))
                here, there = (source.read_keypoints(k + 1)[:, :2] for k in (i, j))
                matches = source.read_two_view_geometry(i + 1, j + 1).inlier_matches
                sample = matches[:: len(matches) // SAMPLED_MATCHES + 1]
                options = _two_view_options(side_of(one))
                options.min_E_F_inlier_ratio = 0  # the focal length is rough
                geometry = pycolmap.estimate_calibrated_two_view_geometry(
                    one, here, other, there, sample, options
                )
                if len(geometry.inlier_matches):
                    geometry.inlier_matches = matches
                database.update_two_view_geometry(i + 1, j + 1, geometry)
        return path

    def _geometry(self, pair: Pair, count: int) -> pycolmap.TwoViewGeometry:
        (first, second), (one, other) = map(self.features, pair), (self.cameras[i] for i in pair)
        side = side_of(one)
        matches = match(first, second, count, side)
        if len(matches) < FEWEST_MATCHES:
            return pycolmap.TwoViewGeometry()
        if not (one.has_prior_focal_length and other.has_prior_focal_length):
            other = copy(other)
            other.camera_id = 0  # or COLMAP fits a focal length to each pair, which is slow and unstable
        options = _two_view_options(side)
        return pycolmap.estimate_two_view_geometry(one, first.points, other, second.points, matches, options)

    def _stored_features(self, index: int) -> Features:
        with np.load(self.folder / f"{index}.npz") as arrays:
            return Features(**arrays)

    def _store_features(self, index: int, use_masks: bool) -> None:
        path, photo = self.folder / f"{index}.npz", self.job.photos[index]
        if path.exists():
            return
        with Image.open(Path(self.job.images, photo.name)) as image:
            pixels = np.asarray(image.convert("RGB"))
        kept = cv2.imread(photo.mask, cv2.IMREAD_GRAYSCALE) if use_masks and photo.mask else None
        features = find_features(pixels, kept, photo.is_panorama)
        np.savez(partial := path.with_suffix(".partial.npz"), **vars(features))
        os.replace(partial, path)

    def _write_photos(self, database: pycolmap.Database) -> None:
        """A lens is a rig of one camera, and a photo is one of its frames."""
        with pycolmap.DatabaseTransaction(database):
            for index, (photo, camera) in enumerate(zip(self.job.photos, self.cameras, strict=True)):
                lens = camera.camera_id
                if not database.exists_camera(lens):
                    database.write_camera(camera, use_camera_id=True)
                    rig = pycolmap.Rig(rig_id=lens)
                    rig.add_ref_sensor(camera.sensor_id)
                    database.write_rig(rig, use_rig_id=True)
                image = pycolmap.Image(name=photo.name, camera_id=lens, image_id=index + 1)
                database.write_image(image, use_image_id=True)
                frame = pycolmap.Frame(frame_id=index + 1, rig_id=lens)
                frame.add_data_id(image.data_id)
                database.write_frame(frame, use_frame_id=True)
                database.write_keypoints(index + 1, self.features(index).points)

    def _camera(self, photo: Source) -> pycolmap.Camera:
        """COLMAP knows many cameras' sensors. It rejects a fisheye's matches unless it has a focal length."""
        path = f"lens{Path(photo.name).suffix}"  # a name in ASCII
        shutil.copyfile(Path(self.job.images, photo.name), path)
        model = "EQUIRECTANGULAR" if photo.is_panorama else self.job.camera_model
        camera = pycolmap.infer_camera_from_image(path, pycolmap.ImageReaderOptions(camera_model=model))
        camera.camera_id, focal = photo.lens + 1, photo.focal
        if photo.is_panorama:
            camera.has_prior_focal_length = True  # there is none to guess
            return camera
        if not (focal or camera.has_prior_focal_length) and self.job.camera_model == "OPENCV_FISHEYE":
            focal = math.hypot(camera.width, camera.height) / FISHEYE_DIAGONAL
        if focal:
            camera.focal_length, camera.has_prior_focal_length = focal, True
        return camera


def camera_of(image: pycolmap.Image) -> pycolmap.Camera:
    assert image.camera is not None  # as it is only outside a model
    return image.camera


def side_of(camera: pycolmap.Camera) -> int:
    """The length that tolerances are shares of. A panorama's width spans too much for that."""
    return camera.height if camera.is_spherical() else max(camera.width, camera.height)


def _two_view_options(side: int) -> pycolmap.TwoViewGeometryOptions:
    options = pycolmap.TwoViewGeometryOptions(detect_watermark=False, ransac=RANSAC)
    options.ransac.max_error *= max(1, side / 1000)
    return options
