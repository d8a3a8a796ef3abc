"""Exposures, white balances, vignettes and responses that give each track one colour in all its photos."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from recon.data.camera import Camera
from recon.refine.optics import COLUMNS, LOG_GAIN, RESPONSE, SHOULDER, VIGNETTE, falloff
from recon.refine.recipe import RECIPE
from recon.refine.tracks import Tracks


class Tones:
    """Compares each sighting with its track's first, in the logarithm of `optics.undeveloped`."""

    def __init__(
        self, tracks: Tracks, trusted: np.ndarray, cameras: Sequence[Camera], lenses: np.ndarray
    ) -> None:
        usable = trusted & (tracks.colors[:, 3] == 0) & (tracks.colors[:, :3].max(1) > RECIPE.darkest)
        firsts = tracks.firsts[tracks.tracks]
        later = np.flatnonzero(usable & usable[firsts] & (firsts != np.arange(len(firsts))))
        pairs = np.stack([firsts[later], later])
        self._views, self._lenses = tracks.views[pairs], lenses
        self._colors = tracks.colors[pairs, :3].clip(0.01)
        sizes = np.array([(camera.width, camera.height) for camera in cameras])[self._views]
        self._falloff = falloff(tracks.pixels[pairs], sizes)[..., None]
        self.rows = np.zeros((len(cameras), COLUMNS))

    def unevenness(self) -> float:
        """How much neighbouring photos differ in brightness, beyond chance: a root mean square of logs."""
        photos = np.unique(self._views[0] * len(self.rows) + self._views[1], return_inverse=True)[1]
        ratios = -np.diff(np.log(self._colors.mean(2)), axis=0)[0]
        order, counts = np.lexsort([ratios, photos]), np.bincount(photos)
        medians = ratios[order][counts.cumsum() - counts + counts // 2][counts >= RECIPE.fewest_tones]
        return float(np.sqrt(np.square(medians).mean())) if len(medians) else 0.0

    def adjust(self, steps: int) -> None:
        views, lenses, count = len(self.rows), self._lenses, self._colors[0].size
        own = 3 * self._views[..., None] + np.arange(3)
        shared = np.broadcast_to(3 * views + 2 * lenses[self._views][..., None], own.shape)
        columns = np.stack([own, shared, shared + 1]).ravel()
        spreads = [RECIPE.gain_spread] * (3 * views) + [*RECIPE.response_spreads] * (lenses.max() + 1)
        values, stiffness = np.zeros(len(spreads)), RECIPE.tone_caution / np.square(spreads)
        sureness = np.minimum(self._colors.min(0) / RECIPE.bright, 1)
        for _ in range(steps if count else 0):
            rows = self.rows[self._views]
            gains = rows[..., LOG_GAIN] + rows[..., VIGNETTE, None] * self._falloff
            shoulder = 1 - rows[..., SHOULDER, None] * self._colors
            misses = np.diff(np.log(self._colors) - gains * shoulder, axis=0)[0] * sureness
            roots = 1 / np.hypot(max(np.median(np.abs(misses)), 1e-3), misses / RECIPE.miss_tolerance)
            slopes = np.stack([shoulder, shoulder * self._falloff, -gains * self._colors])
            slopes *= np.stack([-roots * sureness, roots * sureness])
            matrix = sparse.csr_array(
                (slopes.ravel(), (np.tile(np.arange(count), 6), columns)), (count, len(values))
            )
            normal = matrix.T @ matrix + sparse.diags_array(stiffness)
            values += spsolve(normal.tocsc(), matrix.T @ (misses * roots).ravel() - stiffness * values)
            values[3 * views + 1 :: 2] = values[3 * views + 1 :: 2].clip(
                -RECIPE.most_shoulder, RECIPE.most_shoulder
            )
            self.rows[:, LOG_GAIN] = values[: 3 * views].reshape(-1, 3)
            self.rows[:, RESPONSE] = values[3 * views :].reshape(-1, 2)[lenses]
