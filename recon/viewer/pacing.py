"""Decides which frame a browser gets next: small ones while it moves, then ever sharper ones."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

MOVING_SECONDS = 1 / 20  # what a frame may cost while the camera moves
SETTLE_SECONDS = 0.15  # a camera that rests this long has stopped
FEWEST_PIXELS = 128 * 96
MOST_PIXELS = 1920 * 1200
SHARPENING = (
    5  # each frame at rest has this many times the pixels, so that none keeps a new move waiting long
)


@dataclass
class Pacer:
    moving_pixels: float = 320 * 240  # as many as can be drawn in `MOVING_SECONDS`
    _view: Hashable = None
    _moved_at: float = -math.inf
    _pixels: float = 0  # of the last frame
    _pixels_a_second: float = math.inf

    def next_pixels(self, view: Hashable, canvas: int, now: float, stale: bool, most_seconds: float) -> float:
        """How many pixels to draw now, or 0. `view` is the user's choice; `stale` means a new field."""
        sharpest = min(canvas, MOST_PIXELS, max(self.moving_pixels, most_seconds * self._pixels_a_second))
        if view != self._view:
            self._view, self._moved_at = view, now
            self._pixels = min(self.moving_pixels, sharpest)
            return self._pixels
        if now - self._moved_at < SETTLE_SECONDS or (self._pixels >= 0.9 * sharpest and not stale):
            return 0
        self._pixels = sharpest if 1.5 * SHARPENING * self._pixels > sharpest else SHARPENING * self._pixels
        return self._pixels

    def record(self, seconds: float) -> None:
        """Takes the cost of the frame just drawn."""
        self._pixels_a_second = self._pixels / max(seconds, 1e-6)
        if self._pixels <= self.moving_pixels:  # large frames hide the fixed cost, so they would mislead
            affordable = self._pixels_a_second * MOVING_SECONDS
            self.moving_pixels = max(FEWEST_PIXELS, math.sqrt(self._pixels * affordable))
