"""An unstitched 360° picture is two fisheye photos. Stitching would need their unknown lenses."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from recon.data.photos import read_pixels

HALVES = "front-lens/", "back-lens/"  # their folders
FIELD_OF_VIEW = math.radians(195)  # of a circle, as a first guess
AHEAD = 0.85  # of a circle's radius. COLMAP's fisheye ends at 90° from its axis


def split(images: Path, name: str) -> None:
    """Replaces that image with its halves."""
    pixels = read_pixels(images / name)
    side = pixels.shape[1] // 2
    for folder, half in zip(HALVES, (pixels[:, :side], pixels[:, -side:]), strict=True):
        (path := images / folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(half).save(path, quality=97, subsampling=0, compress_level=1)
    (images / name).unlink()


def is_half(name: str) -> bool:
    return name.startswith(HALVES)


def pixels_ahead(size: tuple[int, int]) -> np.ndarray:
    """(H, W) bool, for a half."""
    y, x = np.ogrid[: size[1], : size[0]]
    return np.hypot(x + 0.5 - size[0] / 2, y + 0.5 - size[1] / 2) < AHEAD * size[1] / 2
