"""From a capture as its files state it to a scene: split, sizes, points and the normalised frame."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from recon.data import panoramas
from recon.data.camera import Camera
from recon.data.capture import ESTIMATE, Capture, Shot, some
from recon.data.carrier import without_carrier
from recon.data.depth.finding import with_depth
from recon.data.depth.points import points_from_depth, sparse_depth
from recon.data.depth.reading import read_depth
from recon.data.distorted import Size
from recon.data.files import relative_names
from recon.data.formats import PROJECTS, read_capture, unposed
from recon.data.masks import with_masks
from recon.data.memory import default_cache_bytes
from recon.data.normalise import depth_range, estimate_up, fit_transform, ranges_in_view
from recon.data.orientation import QUARTER_TURNS, turned
from recon.data.parallax import ranges_in_photos
from recon.data.photos import (
    Header,
    check_shape,
    covers_picture,
    find_panoramas,
    load_photo,
    read_header,
    read_orientation,
)
from recon.data.pose_check import check_poses
from recon.data.poses.estimate import read_origin
from recon.data.poses.trained import Cameras, has_cameras
from recon.data.scene import DepthMap, PhotoCache, Points, Scene, Similarity, View
from recon.data.settings import SceneSettings
from recon.data.sphere import FACES, Panorama, with_faces_joined
from recon.data.splats import read_splats
from recon.errors import InputError

log = logging.getLogger(__name__)

AUTOMATIC_LONG_SIDE = 1600
TEST_EVERY = 8
TOO_FEW_TO_SPLIT = 3


def load_scene(
    settings: SceneSettings, transform: Similarity | None = None, trained: Cameras | None = None
) -> Scene:
    """Reads the cameras, the points and each photo's header. Pixels are decoded when first asked for.

    With the `transform` of a run, the scene is in that run's frame instead of one fitted to it now. With the
    cameras that it was `trained` with too, photos that have no poses get those.
    """
    given = {name: transform.to_input(one) for name, one in trained.items()} if transform and trained else {}
    format_name, capture = _read(settings, with_faces_joined(given))
    notes = [f"Poses: {capture.source}", *capture.notes]
    headers = _checked_headers(capture)
    if (
        transform and settings.mask_color == "auto"
    ):  # a run has been trained on them, so it is too late to ask
        settings = settings.model_copy(update={"mask_color": "black"})
    shots = with_masks(capture, headers, settings, notes)
    shots = with_depth(_split(shots, settings, capture.source, notes), capture, settings, notes)
    train, test = [shot for shot in shots if not shot.is_test], [shot for shot in shots if shot.is_test]

    points = capture.points
    if settings.max_train_views and settings.max_train_views < len(train):
        notes.append(
            f"Keeping {settings.max_train_views} of {len(train)} training views (scene.max_train_views)"
        )
        train = [train[i * len(train) // settings.max_train_views] for i in range(settings.max_train_views)]
        if points:
            points, train = _seen_twice(points, train)
    if settings.mask_meaning != "unused":
        train = without_carrier(train, notes)
    if count := sum(isinstance(shot.camera, Panorama) for shot in train + test):
        notes.append(f"Panoramas: {count}, each as the {len(FACES)} views of a cube")
        train, test = ([f for shot in split for f in _faces(shot, capture.points)] for split in (train, test))
    train, test = ([_with_depth_range(shot, capture.points) for shot in split] for split in (train, test))
    if settings.points:
        points = read_splats(settings.points).points
        notes.append(f"Initial points: {settings.points}")
    check_poses([shot.camera for shot in shots], points, capture.source)

    cameras = [shot.camera for shot in train]
    ranges = [shot.depth_range for shot in train if shot.depth_range] or ranges_in_view(cameras, points)
    ranges = ranges if any(ranges) else ranges_in_photos(train)
    transform = transform or replace(
        fit_transform(cameras, ranges), origin=capture.origin or read_origin(capture.source.parent)
    )
    builder = _ViewBuilder(settings, headers, transform)
    if settings.depth_kind != "unused" and capture.points and not any(shot.depth for shot in train):
        builder.tracked = transform.to_normalised(capture.points.positions)
    train_views, test_views = builder.views(train), builder.views(test)
    points = _normalised_points(points, transform)
    if not points and any(shot.depth and shot.depth.kind == "metric" for shot in train):
        points = points_from_depth(train_views)
        notes.append("Initial points: from the depth maps of the training views")
    notes += builder.notes()
    up = np.array([0.0, 0.0, 1.0]) if transform.origin else estimate_up(list(map(_upright, train)), ranges)
    return Scene(train_views, test_views, points, transform, up, format_name, (*notes,), builder.cache.budget)


def _read(settings: SceneSettings, trained: Cameras) -> tuple[str, Capture]:
    """A run may have begun on estimated poses, before the folder's own were there or could be read."""
    read_photos = partial(unposed.read, settings=settings, trained=trained)
    try:
        name, capture = read_capture(settings.path, settings.format, read_photos)
    except InputError:
        if trained and (kept := unposed.read_kept(settings, trained)):
            return "photos", kept
        raise
    is_another = trained and name in PROJECTS and not has_cameras(capture, trained)
    if is_another and (kept := unposed.read_kept(settings, trained)):
        return "photos", kept
    return name, capture


def _upright(shot: Shot) -> Camera:
    """Its camera, turned as EXIF says. Pillow would decode a whole PNG to look for that."""
    orientation = 1 if shot.photo.suffix.lower() == ".png" else read_orientation(shot.photo)
    return turned(shot.camera, QUARTER_TURNS.get(orientation, 0))


def _checked_headers(capture: Capture) -> dict[Path, Header]:
    with tqdm(capture.shots, "Checking photos", leave=False, disable=None, delay=1) as progress:
        headers = {shot.photo: read_header(shot.photo) for shot in progress}
    flat = {
        shot.photo: headers[shot.photo] for shot in capture.shots if not isinstance(shot.camera, Panorama)
    }
    if found := list(find_panoramas(flat)):
        raise InputError(
            f"{len(found)} of {len(headers)} photos are 360° pictures ({some(found)}), but {capture.source} "
            f"gives them an ordinary lens. Export it with an equirectangular camera. {ESTIMATE}"
        )
    for shot in capture.shots:
        if isinstance(shot.camera, Panorama) and not panoramas.is_two_to_one(
            size := headers[shot.photo].size
        ):
            raise panoramas.refusal(f"{shot.photo} has a 360° camera, but is {size[0]} × {size[1]}")
        declared = shot.camera.width, shot.camera.height
        check_shape(shot.photo, headers[shot.photo].size, f"its camera in {capture.source}", declared)
    return headers


def _split(shots: list[Shot], settings: SceneSettings, source: Path, notes: list[str]) -> list[Shot]:
    """The shots, with the test views marked."""
    every = settings.test_every
    if any(shot.is_test for shot in shots):
        notes.append("Split: the capture's own")
        if every not in (None, TEST_EVERY):
            log.warning(f"scene.test_every has no effect, since {source} has a split of its own")
    else:
        if every is None:
            every = TEST_EVERY if len(shots) > TOO_FEW_TO_SPLIT else 0
            if len(shots) < every:
                log.warning(
                    f"One of only {len(shots)} photos is kept for testing. scene.test_every: 0 uses all."
                )
        notes.append(
            f"Split: 1 in {every} photos by name is a test view" if every else "Split: no test views"
        )
        shots = sorted(shots, key=lambda shot: shot.photo.as_posix())
        shots = [replace(shot, is_test=every > 0 and i % every == 0) for i, shot in enumerate(shots)]
    if all(shot.is_test for shot in shots):
        raise InputError(
            f"{source} leaves nothing to train on: all {len(shots)} of its photos are test views. "
            "Add photos, or set scene.test_every to 0 if the capture has no split of its own."
        )
    return shots


def _faces(shot: Shot, points: Points | None) -> Iterator[Shot]:
    """The views of a panorama, each with those of its points that it shows. Another photo is its own view."""
    if not isinstance(shot.camera, Panorama):
        yield shot
        return
    for name in FACES:
        camera, observed = shot.camera.face(name), shot.observed
        if points and observed is not None:
            pixels, depths = camera.project(points.positions[torch.tensor(observed)])
            observed = observed[(camera.contains(pixels) & (depths > 0)).numpy()]
        yield replace(shot, camera=camera, observed=observed, panorama=shot, face=name)


def _view_names(shots: list[Shot]) -> list[str]:
    """Unique even on a disk that ignores case. An extension stays only where it tells two photos apart."""
    names = relative_names([shot.photo for shot in shots])
    stems = [os.path.splitext(name)[0] for name in names]
    counts = Counter(stem.casefold() for stem in stems)
    uses: Counter[str] = Counter()
    unique = []
    for name, stem in zip(names, stems, strict=True):
        name = stem if counts[stem.casefold()] == 1 else name
        while uses[name.casefold()]:
            uses[name.casefold()] += 1
            name = f"{name}-{uses[name.casefold()]}"
        uses[name.casefold()] = 1
        unique.append(name)
    return unique


def _seen_twice(points: Points, shots: list[Shot]) -> tuple[Points | None, list[Shot]]:
    """Keeps the points that these photos alone could have triangulated: none, if nothing says which."""
    observed = [shot.observed for shot in shots if shot.observed is not None]
    if not observed:
        return None, shots
    counts = torch.from_numpy(np.bincount(np.concatenate(observed), minlength=len(points)))
    kept = counts.numpy() >= 2
    shots = [replace(shot, observed=rows[kept[rows]]) for shot, rows in zip(shots, observed, strict=True)]
    return replace(points, track_length=counts.float()).select(counts >= 2), shots


def _with_depth_range(shot: Shot, points: Points | None) -> Shot:
    if shot.depth_range or shot.observed is None or not points:
        return shot
    offsets = points.positions.numpy()[shot.observed] - shot.camera.position
    return replace(shot, depth_range=depth_range(offsets @ shot.camera.world_from_camera[:3, 2]))


def _normalised_points(points: Points | None, transform: Similarity) -> Points | None:
    if not points:
        return None
    points = transform.to_normalised(points)
    return points.select(points.positions.isfinite().all(1)) or None


class _ViewBuilder:
    def __init__(self, settings: SceneSettings, headers: dict[Path, Header], transform: Similarity) -> None:
        self.settings, self.headers, self.transform = settings, headers, transform
        self.tracked: torch.Tensor | None = None  # the model's points, where they stand in for depth maps
        self.cache = PhotoCache(
            default_cache_bytes() if settings.cache_mb is None else settings.cache_mb * 2**20
        )
        self.resized: Counter[tuple[Size, Size]] = Counter()
        self.rescaled: Counter[tuple[Size, Size]] = Counter()
        self.too_wide = 0

    def views(self, shots: list[Shot]) -> list[View]:
        photos = list(dict.fromkeys(shot.panorama or shot for shot in shots))
        names = dict(zip(photos, _view_names(photos), strict=True))
        return [self._view(names[s.panorama or s] + (s.face and f".{s.face}"), s) for s in shots]

    def notes(self) -> list[str]:
        def changes(counts: Counter[tuple[Size, Size]]) -> str:
            return some([f"{a[0]} × {a[1]} to {b[0]} × {b[1]}" for (a, b), _ in counts.most_common()])

        notes = []
        if self.rescaled:
            notes.append(f"Intrinsics rescaled to the files: {changes(self.rescaled)}")
        if self.resized:
            why = (
                ""
                if self.settings.downscale
                else ", since they are large; scene.downscale: 1 keeps full size"
            )
            notes.append(f"Photos downscaled: {changes(self.resized)}{why}")
        if self.too_wide:
            notes.append(f"In {self.too_wide} views, pixels beyond the lens model's reach are ignored")
        return notes

    def _view(self, name: str, shot: Shot) -> View:
        header, declared = self.headers[shot.photo], (shot.camera.width, shot.camera.height)
        if shot.panorama:
            declared = Panorama.at(np.eye(4), *header.size).face(shot.face).intrinsics[:2]
            header = replace(header, size=declared)
        factor = self.settings.downscale or math.ceil(max(header.size) / AUTOMATIC_LONG_SIDE)
        size = max(1, int(header.size[0] / factor)), max(1, int(header.size[1] / factor))
        placed = self.transform.to_normalised(shot.camera)
        camera, whole = placed.resized(*size), placed.resized(*header.size)
        too_wide = not covers_picture(camera)
        self.too_wide += too_wide
        if declared != header.size:
            self.rescaled[declared, header.size] += 1
        if size != header.size:
            self.resized[header.size, size] += 1

        bounds, scale = shot.depth_range, self.transform.scale
        return View(
            name,
            camera,
            partial(self.cache.get, shot, partial(load_photo, shot, camera)),
            bounds and (bounds[0] * scale, bounds[1] * scale),
            size[0]
            * size[1]
            * (
                3
                + header.has_alpha
                + bool(shot.mask)
                + bool(too_wide or shot.rim or shot.carrier is not None)
            )
            + (shot.depth.nbytes if shot.depth else 0),
            self._depth(shot, camera),
            shot.photo,
            None if size == header.size else View(name, whole, partial(load_photo, shot, whole)),
        )

    def _depth(self, shot: Shot, camera: Camera) -> Callable[[], DepthMap] | None:
        if shot.depth:
            return partial(self.cache.get, (shot, "depth"), partial(read_depth, shot, self.transform.scale))
        if self.tracked is None or shot.is_test or shot.observed is None or not len(shot.observed):
            return None
        return partial(sparse_depth, camera, self.tracked, shot.observed)  # too quick to be worth the cache
