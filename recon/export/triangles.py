"""Which triangle each pixel shows, of a camera's picture or of a texture."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Coverage:
    """The pixels whose centres a mesh covers."""

    pixels: np.ndarray  # (P,): row × width + column
    faces: np.ndarray  # (P,)
    corners: np.ndarray  # (P, 3): that face's points
    shares: np.ndarray  # (P, 3): their weights, which allow for perspective

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """(points, C) to (P, C)."""
        return np.einsum("pk,pkc->pc", self.shares, values.take(self.corners, 0))


def cover(places: np.ndarray, depths: np.ndarray, faces: np.ndarray, width: int, height: int) -> Coverage:
    """`places` (N, 2) are in pixels. Faces show from either side, unless a corner's depth is negative."""
    x, y = (places.astype(np.float64) - 0.5).T[:, faces.T]  # (3, F) each, with whole numbers at pixel centres
    # A corner's share of the picture is linear in the pixel: per_x × column + per_y × row + constant.
    x1, y1, x2, y2 = x[[1, 2, 0]], y[[1, 2, 0]], x[[2, 0, 1]], y[[2, 0, 1]]
    constant = x1 * y2 - x2 * y1
    area = constant.sum(0)
    drawn = (np.abs(area) > 1e-9) & (depths[faces.T] > 0).all(0)
    per_x, per_y, constant = (term / np.where(drawn, area, 1) for term in (y1 - y2, x2 - x1, constant))

    face, row = _whole_numbers(y.min(0), np.where(drawn, y.max(0), -1), height)
    slope, offset = per_x[:, face], per_y[:, face] * row + constant[:, face]
    zero = -offset / np.where(slope == 0, 1, slope)
    left, right = np.where(slope > 0, zero, -np.inf).max(0), np.where(slope < 0, zero, np.inf).min(0)
    span, column = _whole_numbers(left - 1e-6, right + 1e-6, width)

    nearness = 1 / depths[faces[face].T]
    shares = (slope * nearness).astype(np.float32).take(span, 1) * column.astype(np.float32)
    shares += (offset * nearness).astype(np.float32).take(span, 1)
    inverse_depth, pixels = shares.sum(0), row[span] * width + column
    nearest, winner = np.zeros(width * height, np.float32), np.full(width * height, -1)
    np.maximum.at(nearest, pixels, inverse_depth)
    shown = np.flatnonzero(inverse_depth == nearest[pixels])
    winner[pixels[shown]] = shown
    shown = winner[winner >= 0]
    face = face[span[shown]]
    return Coverage(pixels[shown], face, faces[face], (shares.take(shown, 1) / inverse_depth[shown]).T)


def _whole_numbers(low: np.ndarray, high: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Every one from 0 to below `limit` in each of some ranges, after the number of its range."""
    first, last = np.ceil(low.clip(0, limit)).astype(int), np.floor(high.clip(-1, limit - 1)).astype(int)
    counts = (last - first + 1).clip(0)
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (first + counts - counts.cumsum())[owners]
