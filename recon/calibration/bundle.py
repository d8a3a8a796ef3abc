"""Bundle adjustment: the cameras' rows and the tracks' points that best explain the sightings."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.spatial.transform import Rotation
from torch import Tensor

from recon.calibration.neighbours import lens_numbers
from recon.calibration.normal_equations import Prior, gauss_newton_step
from recon.calibration.optics import COLUMNS, LENS, POSE, SHIFT, TURN, corrected_camera
from recon.calibration.recipe import RECIPE
from recon.calibration.tracks import Tracks
from recon.data.camera import Camera

_NUDGE = 1e-6
_SIZE = 6  # of a pose, and of a lens


class Bundle:
    """A point is (x/z, y/z, 1/z) in the given camera of its first sighting, so it may lie at infinity."""

    def __init__(self, tracks: Tracks, cameras: Sequence[Camera], rows: np.ndarray | None = None) -> None:
        """Triangulates the tracks through the cameras, as `rows` correct them."""
        self._tracks, self._cameras, self._lenses = tracks, cameras, lens_numbers(cameras)
        self.rows = np.zeros((len(cameras), COLUMNS)) if rows is None else rows.copy()
        self._poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
        self._homes = self._poses[tracks.views[tracks.firsts]]
        first_alike: dict[Hashable, int] = {}
        alike = np.array([first_alike.setdefault(c.intrinsics, n) for n, c in enumerate(cameras)])
        self._alike = _groups(alike[tracks.views])
        self._points = self._triangulated()
        self._depths = self._typical_depths()
        self.adjust(RECIPE.point_steps)

    @property
    def reprojection_errors(self) -> np.ndarray:
        """(N,): how far each sighting is from its point, in pixels."""
        return np.linalg.norm(self._pixels(self._planes()[0], self.rows) - self._tracks.pixels, axis=1)

    def inliers(self) -> np.ndarray:
        """(N,) bool: those that fit their points. In some captures most matches are false."""
        errors = self.reprojection_errors
        good = np.quantile(errors, 0.25) if len(errors) else 0
        return errors < RECIPE.inlier_errors * max(good, RECIPE.least_reprojection_error)

    def positions(self) -> np.ndarray:
        """(tracks, 3). Those at or beyond infinity are merely far."""
        depths = 1 / self._points[:, 2].clip(1 / (RECIPE.farthest * self._home_depths))
        return self._homes[..., 3] + self._directions() * depths[:, None]

    def depth_ranges(self) -> np.ndarray:
        """(views, 2): the near and the far end of most of what each view sees."""
        poses, tracks = self._poses[self._tracks.views], self._tracks
        depths = ((self.positions()[tracks.tracks] - poses[..., 3]) * poses[..., 2]).sum(1)
        ranges = np.ones((len(self.rows), 2))
        for view, seen in _groups(tracks.views).items():
            ranges[view] = np.quantile(np.abs(depths[seen]) + 1e-9, [0.1, 0.9])
        return ranges

    def adjust(self, steps: int, poses: bool = False, lens: bool = False, known: Prior | None = None) -> None:
        """Moves the points, and if asked the poses and the lenses. `known` is other evidence on the poses."""
        for _ in range(steps if len(self._points) else 0):
            residuals, by_point, by_camera = self._linearised(poses, lens)
            lengths = np.linalg.norm(residuals, axis=1)
            noise = max(float(np.median(lengths)), RECIPE.least_noise)
            roots = 1 / np.hypot(noise, lengths / RECIPE.cauchy_scale)[:, None]  # of Cauchy's weights
            residuals, by_point = residuals * roots, by_point * roots[..., None]
            normal = self._tracks.sums(by_point.transpose(0, 2, 1) @ by_point) + np.diag([1e-3, 1e-3, 0])
            normal[:, 2, 2] += np.square(self._home_depths)
            inverse = np.linalg.inv(normal)
            if poses or lens:
                by_camera *= roots[:, None, :, None]
                residuals += self._move_cameras(residuals, by_camera, by_point, inverse, known)
            pull = self._tracks.sums(np.einsum("nij,ni->nj", by_point, residuals))
            self._points -= np.einsum("nij,nj->ni", inverse, pull)

    @property
    def _home_depths(self) -> np.ndarray:
        return self._depths[self._tracks.views[self._tracks.firsts]]

    def _triangulated(self) -> np.ndarray:
        """On the ray of each track's first sighting, where the other rays come nearest to it."""
        tracks = self._tracks
        planes = self._through_lenses(Camera.directions, tracks.pixels, self.rows)
        rays, axes = np.column_stack([planes, np.ones(len(planes))]), self._axes()
        if_infinite = np.einsum("nij,nj->ni", axes[..., [0, 1, 3]], rays[tracks.firsts[tracks.tracks]])
        residual, parallax = np.cross(rays, if_infinite), np.cross(rays, axes[..., 2])
        pull, weight = (tracks.sums((parallax * other).sum(1)) + 1e-12 for other in (-residual, parallax))
        return np.column_stack([planes[tracks.firsts], pull / weight])

    def _typical_depths(self) -> np.ndarray:
        """(views,): of the points that each view sees. Priors and limits on lengths are relative to it."""
        views, inverse_depths = self._tracks.views, np.abs(self._points[self._tracks.tracks, 2]) + 1e-9
        depths = np.ones(len(self.rows))
        for view, seen in _groups(views).items():
            depths[view] = 1 / np.median(inverse_depths[seen])
        return depths

    def _move_cameras(
        self,
        residuals: np.ndarray,
        by_camera: np.ndarray,
        by_point: np.ndarray,
        inverse: np.ndarray,
        known: Prior | None,
    ) -> np.ndarray:
        """A Gauss-Newton step with the points eliminated. Returns the change that it makes to `residuals`."""
        tracks, views, count = self._tracks, len(self.rows), len(residuals)
        blocks = np.column_stack([tracks.views, views + self._lenses[tracks.views]]).ravel()
        shape = 2 * count, _SIZE * (views + self._lenses.max() + 1)
        cameras = sparse.bsr_array((by_camera.reshape(-1, 2, _SIZE), blocks, 2 * np.arange(count + 1)), shape)
        whitened = by_point @ np.linalg.cholesky(inverse)[tracks.tracks]
        points = sparse.bsr_array((whitened, tracks.tracks, np.arange(count + 1)))

        lens_rows = self.rows[np.unique(self._lenses, return_index=True)[1], LENS]
        values = np.concatenate([self.rows[:, POSE], lens_rows])
        spreads = np.concatenate([[RECIPE.pose_spreads] * views, [RECIPE.lens_spreads] * len(lens_rows)])
        spreads[:views, SHIFT] *= self._depths[:, None]
        prior = Prior.around_zero(spreads)
        for own, other in zip(prior, known or (), strict=False):
            own[:views] += other
        change = gauss_newton_step(cameras, points, residuals.ravel(), values, prior)
        self.rows[:, POSE] += change[:views]
        self.rows[:, LENS] += change[views + self._lenses]
        return (cameras @ change.ravel()).reshape(-1, 2)

    def _linearised(self, poses: bool, lens: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sighting's residual (N, 2), and its slopes by its point and by its camera's pose and lens."""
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
        axes, points = self._axes(), self._points[self._tracks.tracks]
        local = np.einsum("nij,nj->ni", axes[..., :3], points) + axes[..., 3]
        depth = local[:, 2:].clip(0.05)
        plane = (local[:, :2] / depth).clip(-20, 20)
        slopes = np.dstack([np.broadcast_to(np.eye(2), (len(plane), 2, 2)), -plane])
        slopes *= 1 / depth[..., None]
        by_pose = np.dstack([np.cross(slopes, local[:, None]), -slopes * points[:, 2:, None]])
        return plane, slopes @ axes[..., :3], by_pose

    def _axes(self) -> np.ndarray:
        """(N, 3, 4): from a point, and a 1, to its direction in the camera of each sighting."""
        tracks, given = self._tracks, self._poses[..., :3]
        turned = (given @ Rotation.from_rotvec(self.rows[:, TURN]).as_matrix())[tracks.views]
        places = (self._poses[..., 3] + np.einsum("nij,nj->ni", given, self.rows[:, SHIFT]))[tracks.views]
        homes = self._homes[tracks.tracks]
        return turned.transpose(0, 2, 1) @ np.dstack([homes[..., :2], homes[..., 3] - places, homes[..., 2]])

    def _directions(self) -> np.ndarray:
        return np.einsum("nij,nj->ni", self._homes[..., :2], self._points[:, :2]) + self._homes[..., 2]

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


def _groups(numbers: np.ndarray) -> dict[int, tuple[np.ndarray, ...]]:
    """Where each of the numbers stands."""
    return ndimage.value_indices(numbers) if len(numbers) else {}


def _pixels_of(camera: Camera, planes: Tensor) -> Tensor:
    focal, centre = planes.new_tensor([[camera.fx, camera.fy], [camera.cx, camera.cy]])
    return camera.lens.distort(planes) * focal + centre
