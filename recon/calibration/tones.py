"""Exposures, white balances, vignettes and responses under which each track keeps one colour."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from recon.calibration.neighbours import lens_numbers
from recon.calibration.normal_equations import Prior, gauss_newton_step
from recon.calibration.optics import COLUMNS, LOG_GAIN, RESPONSE, SHOULDER, VIGNETTE, falloff_at
from recon.calibration.recipe import RECIPE
from recon.calibration.tracks import Tracks
from recon.data.camera import Camera

_LEAST_RESPONSE = -RECIPE.most_response, 0, 0  # no camera stretches its highlights
_PINNED = 1e8


class Tones:
    """The colours of tracks, less those that are too dark or too bright to tell an exposure."""

    def __init__(self, tracks: Tracks, cameras: Sequence[Camera]) -> None:
        usable = (tracks.colors[:, 3] == 0) & (tracks.colors[:, :3].min(1) > RECIPE.darkest)
        self._tracks, self._cameras = tracks.select(usable), cameras
        sizes = np.array([(camera.width, camera.height) for camera in cameras])[self._tracks.views]
        self._colors, self._falloffs = self._tracks.colors[:, :3], falloff_at(self._tracks.pixels, sizes)

    def errors(self, rows: np.ndarray) -> np.ndarray:
        """(N,): how far each sighting's corrected colour is from its track's."""
        logs, _ = self._log_colors(rows)
        return np.abs((logs - self._track_means(logs)) * self._track_means(self._colors)).max(1)

    def fitted(self) -> np.ndarray:
        """Rows that hold nothing but tones."""
        rows, lenses = np.zeros((len(self._cameras), COLUMNS)), lens_numbers(self._cameras)
        if not len(self._colors):
            return rows
        values = np.zeros((len(rows) + lenses.max() + 1, 3))  # gains, then each lens's response and a blank
        prior = Prior.around_zero(np.full(values.shape, RECIPE.tone_spread))
        for _ in range(RECIPE.tone_steps):
            values += gauss_newton_step(*self._linearised(rows, lenses), values, prior)
            values[: len(rows)] -= values[: len(rows)].mean(0)
            _pin_to_limits(values[len(rows) :], Prior(*(part[len(rows) :] for part in prior)))
            rows[:, LOG_GAIN], rows[:, RESPONSE] = values[: len(rows)], values[len(rows) + lenses, :2]
        rows[:, LOG_GAIN] = _without_sheen(rows[:, LOG_GAIN], self._cameras)
        return rows

    def _linearised(
        self, rows: np.ndarray, lenses: np.ndarray
    ) -> tuple[sparse.sparray, sparse.sparray, np.ndarray]:
        """A row for each channel of each sighting: slopes by the tones and by its track's colour."""
        tracks, errors, (logs, gains) = self._tracks, self.errors(rows), self._log_colors(rows)
        color, count = self._track_means(self._colors), len(errors)
        noise = max(float(np.median(errors)), RECIPE.least_color_noise)
        roots = color / np.hypot(noise, errors / RECIPE.cauchy_scale)[:, None]  # of Cauchy's weights
        by_gain = -roots * (1 - rows[tracks.views, SHOULDER, None] * color)
        slopes = np.zeros((count, 2, 3, 3))
        slopes[:, 0] = by_gain[..., None] * np.eye(3)
        slopes[:, 1, :, 0], slopes[:, 1, :, 1] = by_gain * self._falloffs[:, None], roots * gains * color
        blocks = np.column_stack([tracks.views, len(rows) + lenses[tracks.views]]).ravel()
        shape = 3 * count, 3 * (len(rows) + lenses.max() + 1)
        by_tones = sparse.bsr_array((slopes.reshape(-1, 3, 3), blocks, 2 * np.arange(count + 1)), shape)
        units = roots / np.sqrt(tracks.sums(np.square(roots)))[tracks.tracks]
        by_color = sparse.bsr_array((units[..., None] * np.eye(3), tracks.tracks, np.arange(count + 1)))
        return by_tones, by_color, (roots * (logs - self._track_means(logs))).ravel()

    def _log_colors(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of `optics.undeveloped` at each sighting, and the log gains in it."""
        own = rows[self._tracks.views]
        gains = own[:, LOG_GAIN] + (own[:, VIGNETTE] * self._falloffs)[:, None]
        return np.log(self._colors) - gains * (1 - own[:, SHOULDER, None] * self._colors), gains

    def _track_means(self, values: np.ndarray) -> np.ndarray:
        tracks = self._tracks
        return (tracks.sums(values) / np.bincount(tracks.tracks)[:, None])[tracks.tracks]


def _pin_to_limits(responses: np.ndarray, prior: Prior) -> None:
    """A value that passes its limit stays there, so that later steps fit the gains to it."""
    limited = responses.clip(_LEAST_RESPONSE, RECIPE.most_response)
    lenses, columns = np.nonzero(limited != responses)
    responses[:] = limited
    prior.precision[lenses, columns, columns] = _PINNED
    prior.weighted_mean[lenses, columns] = _PINNED * limited[lenses, columns]


def _without_sheen(gains: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """Less their trend with the direction of view.

    Real surfaces look brighter from some sides. That is the field's to learn, and new views show it too.
    """
    facing = np.stack([camera.world_from_camera[:3, 2] for camera in cameras])
    facing -= facing.mean(0)
    ridge = (gains.var() / RECIPE.sheen**2 + 1e-9) * np.eye(3)
    return gains - facing @ np.linalg.solve(facing.T @ facing + ridge, facing.T @ gains)
