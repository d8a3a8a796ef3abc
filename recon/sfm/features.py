"""SIFT features, spent on the part of a photo that has detail, and ranked so that any first few serve."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

FEWEST_PIXELS, MOST_PIXELS = 150_000, 800_000  # that are searched
PANORAMA_PIXELS = 3_200_000
CARRIER = 1 / 6  # of a panorama's rows. They show the tripod, which would match in any two
ENLARGEMENT = 1.5  # at most
MOST_FEATURES = 4000
LAYERS, EDGE_RATIO, SIGMA = 4, 15, 1.3
CONTRASTS = 0.03, 0.006  # the second is slower, and for photos in which the first finds too few
OUTLINE_SIDE, MARGIN = 128, 4  # of the thumbnail in which the detail is outlined
CELLS = 8


@dataclass(frozen=True)
class Features:
    """Each has two descriptors. The upright one finds up to twice the matches, unless the camera rolled."""

    points: np.ndarray  # (N, 2) float32, with pixel centres at +0.5
    upright: np.ndarray  # (N, 128) uint8
    oriented: np.ndarray
    angles: np.ndarray  # (N,) radians, of the oriented descriptors
    colors: np.ndarray  # (N, 3) uint8


def find_features(photo: np.ndarray, kept: np.ndarray | None = None, is_panorama: bool = False) -> Features:
    """`photo` is (H, W, 3) uint8. Features lie where `kept`, (H, W) uint8, is not 0."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    if is_panorama:
        kept = np.ones_like(grey) if kept is None else kept.copy()
        kept[round((1 - CARRIER) * len(grey)) :] = 0
    left, top, right, bottom = _detailed_part(grey, kept)
    part, extent = np.s_[top:bottom, left:right], np.array([right - left, bottom - top])
    area = np.clip(extent.prod(), FEWEST_PIXELS, PANORAMA_PIXELS if is_panorama else MOST_PIXELS)
    size = (extent * min(ENLARGEMENT, math.sqrt(area / extent.prod()))).round().astype(int).clip(1)
    method = cv2.INTER_AREA if size[0] <= extent[0] else cv2.INTER_CUBIC
    values = cv2.resize(grey[part].astype(np.float32), size, interpolation=method)
    values = np.sqrt(values.clip(0) + 8)  # lifts the shadows
    picture = (255 * (values - values.min()) / max(np.ptp(values), 0.5) + 0.5).astype(np.uint8)
    mask = None if kept is None else cv2.resize(kept[part], size, interpolation=cv2.INTER_NEAREST_EXACT)

    for contrast in CONTRASTS:
        sift = cv2.SIFT.create(0, LAYERS, contrast, EDGE_RATIO, SIGMA, enable_precise_upscale=True)
        found = list({keypoint.pt: keypoint for keypoint in sift.detect(picture, mask)}.values())
        if len(found) >= MOST_FEATURES // 2:
            break
    shares = (np.reshape([keypoint.pt for keypoint in found], (-1, 2)) + 0.5) / size
    order = _ranked(shares, np.array([keypoint.response for keypoint in found]))[:MOST_FEATURES]
    oriented = [found[index] for index in order]
    upright = [cv2.KeyPoint(one.pt[0], one.pt[1], one.size, angle=0, octave=one.octave) for one in oriented]
    histograms = sift.compute(picture, upright + oriented)[1] if found else np.zeros((0, 128))
    roots = np.sqrt(histograms / histograms.sum(1, keepdims=True).clip(1))  # RootSIFT
    descriptors = np.split((512 * roots + 0.5).clip(0, 255).astype(np.uint8), 2)
    points = (shares[order] * extent + (left, top)).astype(np.float32)
    columns, rows = points.astype(int).T
    angles = np.radians([keypoint.angle for keypoint in oriented])
    return Features(points, descriptors[0], descriptors[1], angles, photo[rows, columns])


def _detailed_part(grey: np.ndarray, kept: np.ndarray | None) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of all that is neither masked nor a plain backdrop."""
    size = (OUTLINE_SIDE, OUTLINE_SIDE)
    small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = np.abs(small - cv2.GaussianBlur(small, (0, 0), 1.5))
    if kept is not None:
        detail *= cv2.resize(kept, size, interpolation=cv2.INTER_AREA) > 0
    left, top, width, height = cv2.boundingRect((detail > min(3, 0.1 * detail.max())).astype(np.uint8))
    box = np.array([[left - MARGIN, top - MARGIN], [left + width + MARGIN, top + height + MARGIN]])
    (left, top), (right, bottom) = box.clip(0, OUTLINE_SIDE) / OUTLINE_SIDE * grey.shape[::-1]
    return int(left), int(top), math.ceil(right), math.ceil(bottom)


def _ranked(shares: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """By contrast, which counts for less the more features are stronger in the same cell of the picture."""
    cells = (shares * CELLS).astype(int) @ (1, CELLS)
    by_cell = np.lexsort((-responses, cells))
    ranks = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    return by_cell[np.argsort(-responses[by_cell] / np.sqrt(ranks + 10), kind="stable")]
