"""Decodes photos and masks to 8 bits at the size that training uses.

Pixels are taken as stored. EXIF orientation is not applied, since poses refer to the stored pixels.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from scipy.sparse import csr_array

from recon.data import limits
from recon.data.camera import Camera
from recon.data.scene import Photo
from recon.errors import InputError

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Header:
    size: Size
    has_alpha: bool


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        return Header(image.size, image.has_transparency_data)


def read_pixels(path: Path) -> np.ndarray:
    """(H, W, 3) uint8, or (H, W, 4) if some pixel is not opaque."""
    with open_image(path) as image:
        if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these instead of scaling
            grey = np.nan_to_num(np.asarray(image, np.float32)) * (255 if image.mode == "F" else 1 / 257)
            return _to_bytes(grey)[..., None].repeat(3, -1)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        pixels = np.array(image if image.mode == mode else image.convert(mode))
    return pixels[..., :3] if mode == "RGBA" and pixels[..., 3].min() == 255 else pixels


def read_mask(path: Path) -> np.ndarray:
    """(H, W) float32: 1 to keep, 0 where masked. The brightest value is 1, so masks of 0 and 1 work too."""
    pixels = read_pixels(path)
    if pixels.shape[-1] == 4:
        values = pixels[..., 3]
    else:
        values = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    return values.astype(np.float32) / max(1, int(values.max()))


def load_photo(path: Path, camera: Camera, mask: Path | None = None, mask_is_alpha: bool = False) -> Photo:
    """The photo at the camera's size."""
    size = camera.width, camera.height
    pixels = read_pixels(path)
    stored = pixels.shape[1], pixels.shape[0]
    alpha = pixels[..., 3] / np.float32(255) if pixels.shape[-1] == 4 else None
    ignore = pixels_without_rays(camera)
    if mask and mask_is_alpha:
        alpha = area_average(read_mask(mask), stored) * (1 if alpha is None else alpha)
    elif mask:
        masked = torch.from_numpy(area_average(read_mask(mask) < 0.5, size) > 1e-3)  # any part of the pixel
        ignore = masked if ignore is None else masked | ignore

    if alpha is not None and (size != stored or (mask and mask_is_alpha)):
        coverage = area_average(alpha, size)
        planes = [area_average(pixels[..., c] * alpha, size) / coverage.clip(1e-9) for c in range(3)]
        pixels = np.stack([_to_bytes(plane) for plane in (*planes, coverage * 255)], -1)
    elif size != stored:
        pixels = np.stack([_to_bytes(area_average(pixels[..., c], size)) for c in range(3)], -1)
    return Photo(torch.from_numpy(np.ascontiguousarray(pixels)), ignore)


def pixels_without_rays(camera: Camera) -> torch.Tensor | None:
    return None if covers_picture(camera) else ~camera.covers(camera.pixel_centres("cpu"))


def covers_picture(camera: Camera) -> bool:
    if camera.lens.kind == "pinhole":
        return True
    corners = [[x, y] for x in (0.5, camera.width - 0.5) for y in (0.5, camera.height - 0.5)]
    return bool(camera.covers(torch.tensor(corners, device="cpu")).all())


def area_average(plane: np.ndarray, size: Size) -> np.ndarray:
    """Resizes (H, W) values. Exact at any ratio, where a box filter takes each pixel whole or not at all."""
    plane = plane.astype(np.float32, copy=False)
    if plane.shape == size[::-1]:
        return plane
    rows = _overlaps(plane.shape[0], size[1]) @ plane
    return np.ascontiguousarray((_overlaps(plane.shape[1], size[0]) @ rows.T).T)


def _overlaps(old: int, new: int) -> csr_array:
    """(new, old): the share that each old pixel has of each new one."""
    edges = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    shares = (np.diff(edges) / old).astype(np.float32)
    return csr_array((shares, (edges[:-1] // old, edges[:-1] // new)), shape=(new, old))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).clip(0, 255).astype(np.uint8)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    cure = "Replace it, or remove it to go on without it."
    with limits.reading(path), path.open("rb") as file:
        try:
            with Image.open(file, formats=FORMATS) as image:
                limits.check_pixels(*image.size, path)
                yield image
        except InputError:
            raise
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{path} is past the limit of {limits.MAX_PIXELS:,} pixels. Use smaller images."
            ) from error
        except UnidentifiedImageError as error:
            raise InputError(f"{path} is damaged or not an image ({', '.join(FORMATS)}). {cure}") from error
        except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
            raise InputError(f"{path} is damaged: {error}. {cure}") from error
