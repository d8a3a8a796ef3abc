"""Which views are near each other or share a camera, and what that says of a view that was not surveyed."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from recon.calibration.optics import COLUMNS, LOG_GAIN, PHOTO_COLUMNS, POSE
from recon.calibration.recipe import RECIPE
from recon.data.camera import Camera


def nearest_others(cameras: Sequence[Camera], ranks: Sequence[int]) -> list[list[int]]:
    """For each camera, those that are this near to it in rank, from 1."""
    ranks = np.unique(np.minimum(ranks, len(cameras) - 1)).tolist()
    return _nearest_others(cameras, ranks[-1])[1][:, np.subtract(ranks, 1)].tolist()


def _nearest(
    cameras: Sequence[Camera], others: Sequence[Camera], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distances and numbers of the `others` nearest to each, by where they stand and where they look."""
    here, there = ([c.world_from_camera[:3, 2:].ravel() for c in some] for some in (cameras, others))
    return KDTree(there).query(here, range(1, min(count, len(others)) + 1))


def _nearest_others(cameras: Sequence[Camera], count: int) -> tuple[np.ndarray, np.ndarray]:
    apart, numbers = _nearest(cameras, cameras, count + 1)
    itself_last = (numbers == np.arange(len(cameras))[:, None]).argsort(1, kind="stable")[:, :-1]
    return np.take_along_axis(apart, itself_last, 1), np.take_along_axis(numbers, itself_last, 1)


def lens_numbers(cameras: Sequence[Camera]) -> np.ndarray:
    """Numbers the physical cameras as they appear. A phone's focal length varies a little by frame."""
    kinds: list[Camera] = []
    numbers = []
    for camera in cameras:
        numbers.append(next((n for n, kind in enumerate(kinds) if _is_like(camera, kind)), len(kinds)))
        if numbers[-1] == len(kinds):
            kinds.append(camera)
    return np.array(numbers)


def _is_like(camera: Camera, other: Camera) -> bool:
    same = (camera.width, camera.height, camera.lens.kind) == (other.width, other.height, other.lens.kind)
    return same and abs(camera.fx / other.fx - 1) < RECIPE.same_focal


def carried_rows(rows: np.ndarray, cameras: Sequence[Camera], others: Sequence[Camera]) -> np.ndarray:
    """Rows for `others`, from their poses alone.

    They get their physical camera's mean, and as much of their neighbours' departure from it as neighbours
    predict among `cameras`: most of it along a video, and none where each photo errs by itself.
    """
    numbers = lens_numbers([*cameras, *others])
    own, means = numbers[: len(cameras)], np.zeros((numbers.max() + 1, COLUMNS))
    np.add.at(means, own, rows / np.bincount(own)[own, None])
    carried, departures = means[numbers[len(cameras) :]], (rows - means[own])[:, :PHOTO_COLUMNS]
    among = _blend(departures, *_nearest_others(cameras, RECIPE.blended_neighbours))
    predicted = _blend(departures, *_nearest(others, cameras, RECIPE.blended_neighbours))
    for part in (POSE, LOG_GAIN):
        overlap, size = (among[:, part] * departures[:, part]).sum(), np.square(among[:, part]).sum()
        explained = overlap**2 / (size * np.square(departures[:, part]).sum() + 1e-30)
        if overlap > 0 and explained > RECIPE.least_explained:
            carried[:, part] += min(overlap / size, 1) * predicted[:, part]
    return carried


def _blend(values: np.ndarray, apart: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    weights = (apart + 1e-6) ** -4
    return np.einsum("nk,nkc->nc", weights / weights.sum(1, keepdims=True), values[numbers])
