"""From a capture as its files state it to a scene: split, sizes, masks, points and the normalised frame."""

import logging
import math
import os
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from recon.data.capture import Capture, Shot, some
from recon.data.files import Finder, entries, photo_folders
from recon.data.formats import read_capture
from recon.data.normalise import estimate_up, fit_transform
from recon.data.photos import Size, covers_picture, load_photo, read_header
from recon.data.scene import PhotoCache, Points, Scene, Similarity, View
from recon.data.settings import SceneSettings
from recon.data.splats import read_splats
from recon.errors import InputError

log = logging.getLogger(__name__)

AUTOMATIC_LONG_SIDE = 1600


def load_scene(settings: SceneSettings) -> Scene:
    """Reads the cameras, the points and each photo's header. Pixels are decoded when first asked for."""
    format_name, capture = read_capture(settings.path, settings.format)
    notes = [f"Poses: {capture.source}", *capture.notes]
    shots = _with_masks(capture, settings, notes)
    train, test = _split(shots, settings, capture.source, notes)

    points = capture.points
    if settings.max_train_views and settings.max_train_views < len(train):
        notes.append(
            f"Keeping {settings.max_train_views} of {len(train)} training views (scene.max_train_views)"
        )
        train = [train[i * len(train) // settings.max_train_views] for i in range(settings.max_train_views)]
        if points:
            points, train = _seen_twice(points, train)
    train, test = ([_with_depth_range(shot, capture.points) for shot in split] for split in (train, test))
    if settings.points:
        points = read_splats(settings.points).points
        notes.append(f"Initial points: {settings.points}")

    cameras = [shot.camera for shot in train]
    transform = fit_transform(cameras, [shot.depth_range or _depths_in_view(shot, points) for shot in train])
    builder = _ViewBuilder(settings, capture.source, transform)
    train_views, test_views = builder.views(train), builder.views(test)
    return Scene(
        train_views,
        test_views,
        _normalised_points(points, transform),
        transform,
        estimate_up(cameras),
        format_name,
        (*notes, *builder.notes()),
        builder.cache.budget,
    )


def _split(
    shots: list[Shot], settings: SceneSettings, source: Path, notes: list[str]
) -> tuple[list[Shot], list[Shot]]:
    if any(shot.is_test for shot in shots):
        notes.append("Split: the capture's own")
    else:
        every = settings.test_every
        notes.append(
            f"Split: 1 in {every} photos by name is a test view" if every else "Split: no test views"
        )
        shots = sorted(shots, key=lambda shot: shot.photo.as_posix())
        shots = [replace(shot, is_test=every > 0 and i % every == 0) for i, shot in enumerate(shots)]
    train, test = [shot for shot in shots if not shot.is_test], [shot for shot in shots if shot.is_test]
    if not train:
        raise InputError(
            f"{source} leaves nothing to train on: all {len(test)} of its photos are test views. "
            "Add photos, or set scene.test_every to 0 if the capture has no split of its own."
        )
    return train, test


def _relative_names(shots: list[Shot]) -> list[str]:
    """Each photo's path below the deepest folder that holds them all, so never one that climbs out."""
    paths = [Path(os.path.abspath(shot.photo)) for shot in shots]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return ["/".join(path.parts[max(1, depth) :]) for path in paths]


def _view_names(shots: list[Shot]) -> list[str]:
    """Unique even on a disk that ignores case. An extension stays only where it tells two photos apart."""
    names = _relative_names(shots)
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


def _with_masks(capture: Capture, settings: SceneSettings, notes: list[str]) -> list[Shot]:
    shots = capture.shots
    if settings.mask_meaning == "unused":
        return [replace(shot, mask=None) for shot in shots]
    folder = settings.masks
    if folder is None and not any(shot.mask for shot in shots):
        candidates = photo_folders(capture.root, "masks") + photo_folders(capture.root, "mask")
        folder = next((candidate for candidate in candidates if entries(candidate)), None)
    if folder:
        finder, names = Finder(), _relative_names(shots)
        shots = [
            replace(shot, mask=_find_mask(finder, folder, shot.photo, name))
            for shot, name in zip(shots, names, strict=True)
        ]
    bare = [shot.photo.name for shot in shots if not shot.mask]
    if len(bare) == len(shots) and settings.masks:
        raise InputError(
            f"scene.masks: {folder} holds no mask for any photo. "
            f"The mask of {bare[0]} would be {Path(bare[0]).stem}.png or {bare[0]}.png."
        )
    if bare and (folder or len(bare) < len(shots)):
        log.warning(
            f"{len(bare)} of {len(shots)} photos have no mask in {folder or capture.source}: {some(bare)}"
        )
    if len(bare) < len(shots):
        meaning = "are ignored" if settings.mask_meaning == "ignore" else "are empty"
        notes.append(f"Masks: {len(shots) - len(bare)}; their black pixels {meaning} (scene.mask_meaning)")
    return shots


def _find_mask(finder: Finder, folder: Path, photo: Path, name: str) -> Path | None:
    """The masks may repeat a folder or two that all the photos share, as in `masks/left/a.png`."""
    depth = name.count("/") + 1
    tails = ("/".join(photo.relative_to(photo.anchor).parts[-length:]) for length in range(depth, depth + 3))
    masks = (finder.file(folder, f"{tail}.png") or finder.converted(folder, tail) for tail in tails)
    return next((mask for mask in masks if mask and mask != photo), None)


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
    return replace(shot, depth_range=_depth_range(offsets @ shot.camera.world_from_camera[:3, 2]))


def _depths_in_view(shot: Shot, points: Points | None) -> tuple[float, float] | None:
    """For points without tracks. They may be hidden from the view, so this only helps to find the centre."""
    if not points:
        return None
    pixels, depths = shot.camera.project(points.positions[:: len(points) // 1000 + 1])
    inside = ((pixels > 0) & (pixels < pixels.new_tensor([shot.camera.width, shot.camera.height]))).all(1)
    return _depth_range(depths[inside].numpy())


def _depth_range(depths: np.ndarray) -> tuple[float, float] | None:
    depths = depths[depths > 0]
    if len(depths) < 5:
        return None
    near, far = np.percentile(depths, [1, 99])
    return float(near), float(far)


def _normalised_points(points: Points | None, transform: Similarity) -> Points | None:
    if not points:
        return None
    points = transform.to_normalised(points)
    return points.select(points.positions.isfinite().all(1)) or None


class _ViewBuilder:
    def __init__(self, settings: SceneSettings, source: Path, transform: Similarity) -> None:
        self.settings, self.source, self.transform = settings, source, transform
        self.cache = PhotoCache(settings.cache_mb * 2**20)
        self.resized: Counter[tuple[Size, Size]] = Counter()
        self.rescaled: Counter[tuple[Size, Size]] = Counter()
        self.too_wide = 0

    def views(self, shots: list[Shot]) -> list[View]:
        named = zip(_view_names(shots), shots, strict=True)
        with tqdm(named, "Checking photos", len(shots), leave=False, disable=None, delay=1) as progress:
            return [self._view(name, shot) for name, shot in progress]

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
        header = read_header(shot.photo)
        declared = shot.camera.width, shot.camera.height
        _check_shape(shot.photo, header.size, f"its camera in {self.source}", declared)
        if shot.mask:
            _check_shape(shot.mask, read_header(shot.mask).size, f"its photo {shot.photo}", header.size)
        factor = self.settings.downscale or math.ceil(max(header.size) / AUTOMATIC_LONG_SIDE)
        size = max(1, int(header.size[0] / factor)), max(1, int(header.size[1] / factor))
        camera = self.transform.to_normalised(shot.camera).resized(*size)
        too_wide = not covers_picture(camera)
        self.too_wide += too_wide
        if declared != header.size:
            self.rescaled[declared, header.size] += 1
        if size != header.size:
            self.resized[header.size, size] += 1

        decode = partial(load_photo, shot.photo, camera, shot.mask, self.settings.mask_meaning == "empty")
        bounds, scale = shot.depth_range, self.transform.scale
        return View(
            name,
            camera,
            partial(self.cache.get, shot, decode),
            bounds and (bounds[0] * scale, bounds[1] * scale),
            size[0] * size[1] * (3 + header.has_alpha + bool(shot.mask) + too_wide),
        )


def _check_shape(path: Path, size: Size, other: str, expected: Size) -> None:
    """Any scale will do, with each side rounded either way, but another shape is a crop or a turn."""

    def same_shape(width: int, height: int) -> bool:
        slack = max(width + height, sum(expected))
        return abs(width * expected[1] - height * expected[0]) <= slack

    if same_shape(*size) and not (size[::-1] == expected != size):
        return
    facts = f"{path} is {size[0]} × {size[1]}, but {other} is {expected[0]} × {expected[1]}"
    if same_shape(*size[::-1]):
        raise InputError(
            f"{facts}: width and height are swapped. Pixels are read as stored, without EXIF orientation. "
            "Rotate the stored pixels, or estimate poses from these files with `recon poses`."
        )
    raise InputError(
        f"{facts}, which is another shape. Use the uncropped files that the poses were made from."
    )
