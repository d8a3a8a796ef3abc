"""Bundle adjustment: the cameras' rows and the tracks' points that best explain the sightings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import solve
from scipy.spatial.transform import Rotation
from torch import Tensor

from recon.data.camera import Camera
from recon.refine.optics import COLUMNS, LENS, POSE, SHIFT, TURN, corrected_camera
from recon.refine.recipe import RECIPE
from recon.refine.tracks import Tracks

_NUDGE = 1e-6
_SIZE = 6  # of a pose, and of a lens


class Bundle:
    """A point is (x/z, y/z, 1/z) in the given camera of its first sighting, so it may lie at infinity."""

    def __init__(self, tracks: Tracks, cameras: Sequence[Camera], lenses: np.ndarray) -> None:
        """`lenses` numbers each view's physical camera."""
        self._tracks, self._cameras, self._lenses = tracks, cameras, lenses
        self.rows = np.zeros((len(cameras), COLUMNS))
        self._poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
        self._homes = self._poses[tracks.views[tracks.firsts]]
        alike = defaultdict(list)
        for number, camera in enumerate(cameras):
            alike[camera.intrinsics].append(number)
        self._alike = {views[0]: np.flatnonzero(np.isin(tracks.views, views)) for views in alike.values()}
        planes = self._through_lenses(Camera.directions, tracks.pixels, self.rows)
        self._points = np.column_stack([planes[tracks.firsts], np.ones(len(tracks.firsts))])

    @property
    def misses(self) -> np.ndarray:
        """(N,): how far each sighting is from its point, in pixels."""
        return np.linalg.norm(self._pixels(self._planes()[0], self.rows) - self._tracks.pixels, axis=1)

    @property
    def typical_miss(self) -> float:
        return float(np.median(self.misses)) if len(self._points) else 0.0

    def copy(self) -> Self:
        other = copy(self)
        other.rows, other._points = self.rows.copy(), self._points.copy()
        return other

    def positions(self) -> np.ndarray:
        """(tracks, 3). Those at or beyond infinity are merely far."""
        depths = 1 / self._points[:, 2:].clip(1 / RECIPE.farthest)
        return self._homes[..., 3] + self._directions() * depths

    def adjust(self, steps: int, poses: bool = False, lens: bool = False) -> None:
        """Moves the points, and if asked the poses and the lenses."""
        for _ in range(steps if len(self._points) else 0):
            misses, by_point, by_camera = self._linearised(poses, lens)
            lengths = np.linalg.norm(misses, axis=1)
            noise = max(float(np.median(lengths)), RECIPE.least_noise)
            roots = 1 / np.hypot(noise, lengths / RECIPE.miss_tolerance)[:, None]  # of Cauchy's weights
            misses, by_point = misses * roots, by_point * roots[..., None]
            normal = self._by_track(by_point.transpose(0, 2, 1) @ by_point) + np.diag([1e-3, 1e-3, 1])
            inverse = np.linalg.inv(normal)
            if poses or lens:
                misses += self._move_cameras(misses, by_camera * roots[:, None, :, None], by_point, inverse)
            pull = self._by_track(np.einsum("nij,ni->nj", by_point, misses))
            self._points -= np.einsum("nij,nj->ni", inverse, pull)

    def _move_cameras(
        self, misses: np.ndarray, by_camera: np.ndarray, by_point: np.ndarray, inverse: np.ndarray
    ) -> np.ndarray:
        """A Gauss-Newton step with the points eliminated. Returns the change that it makes to `misses`."""
        tracks, views, count = self._tracks, len(self.rows), len(misses)
        blocks = np.column_stack([tracks.views, views + self._lenses[tracks.views]]).ravel()
        shape = 2 * count, _SIZE * (views + self._lenses.max() + 1)
        cameras = sparse.bsr_array((by_camera.reshape(-1, 2, _SIZE), blocks, 2 * np.arange(count + 1)), shape)
        whitened = by_point @ np.linalg.cholesky(inverse)[tracks.tracks]
        points = sparse.bsr_array((whitened, tracks.tracks, np.arange(count + 1)))
        crossed = points.T @ cameras
        normal = (cameras.T @ cameras - crossed.T @ crossed).toarray()
        pull = cameras.T @ misses.ravel() - crossed.T @ (points.T @ misses.ravel())

        # What the sightings leave open stays near what was given.
        lens_rows = self.rows[np.unique(self._lenses, return_index=True)[1], LENS]
        values = np.concatenate([self.rows[:, POSE], lens_rows])
        spreads = np.concatenate([[RECIPE.pose_spreads] * views, [RECIPE.lens_spreads] * len(lens_rows)])
        stiffness = RECIPE.caution / np.square(spreads.ravel())
        normal[np.diag_indices_from(normal)] += stiffness
        change = -solve(normal, pull + stiffness * values.ravel(), assume_a="pos", overwrite_a=True)
        self.rows[:, POSE] += change.reshape(-1, _SIZE)[:views]
        self.rows[:, LENS] += change.reshape(-1, _SIZE)[views + self._lenses]
        return (cameras @ change).reshape(-1, 2)

    def _linearised(self, poses: bool, lens: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sighting's miss (N, 2), and its slopes by its point and by its camera's pose and lens."""
        planes, by_point, by_pose = self._planes()
        pixels, by_camera = self._pixels(planes, self.rows), np.zeros((len(planes), 2, 2, _SIZE))
        nudged = [self._pixels(planes + nudge, self.rows) for nudge in _NUDGE * np.eye(2)]
        by_plane = (np.stack(nudged, 2) - pixels[..., None]) / _NUDGE
        if poses:
            by_camera[:, 0] = by_plane @ by_pose
        for column in range(COLUMNS)[LENS] if lens else ():
            moved = self._pixels(planes, self.rows + _NUDGE * np.eye(COLUMNS)[column])
            by_camera[:, 1, :, column - LENS.start] = (moved - pixels) / _NUDGE
        return pixels - self._tracks.pixels, by_plane @ by_point, by_camera

    def _planes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sighting's point as (x/z, y/z), and its slopes by the point and by the camera's pose."""
        tracks, given = self._tracks, self._poses[..., :3]
        turned = (given @ Rotation.from_rotvec(self.rows[:, TURN]).as_matrix())[tracks.views]
        places = (self._poses[..., 3] + np.einsum("nij,nj->ni", given, self.rows[:, SHIFT]))[tracks.views]
        homes, nearness = self._homes[tracks.tracks], self._points[tracks.tracks, 2:]
        axes = turned.transpose(0, 2, 1) @ np.dstack([homes[..., :2], homes[..., 3] - places, homes[..., 2]])
        local = np.einsum("nij,nj->ni", axes[..., :3], self._points[tracks.tracks]) + axes[..., 3]
        depth = local[:, 2:].clip(0.05)
        plane = (local[:, :2] / depth).clip(-20, 20)
        slopes = np.dstack([np.broadcast_to(np.eye(2), (len(plane), 2, 2)), -plane])
        slopes *= 1 / depth[..., None]
        by_pose = np.dstack([np.cross(slopes, local[:, None]), -slopes * nearness[..., None]])
        return plane, slopes @ axes[..., :3], by_pose

    def _directions(self) -> np.ndarray:
        return np.einsum("nij,nj->ni", self._homes[..., :2], self._points[:, :2]) + self._homes[..., 2]

    def _by_track(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._tracks.firsts)

    def _pixels(self, planes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._through_lenses(_pixels_of, planes, rows)

    def _through_lenses(
        self, mapping: Callable[[Camera, Tensor], Tensor], values: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        result = np.empty_like(values)
        for view, chosen in self._alike.items():
            camera = corrected_camera(self._cameras[view], rows[view])
            result[chosen] = mapping(camera, torch.from_numpy(values[chosen]))[:, :2].numpy()
        return result


def _pixels_of(camera: Camera, planes: Tensor) -> Tensor:
    focal, centre = planes.new_tensor([[camera.fx, camera.fy], [camera.cx, camera.cy]])
    return camera.lens.distort(planes) * focal + centre
