"""Decodes photos and masks to 8 bits at the size that training uses.

Pixels are taken as stored. EXIF orientation is not applied, since poses refer to the stored pixels.
Colours are converted to sRGB.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError
from scipy.sparse import csr_array

from recon.data import limits
from recon.data.camera import Camera
from recon.data.capture import Shot
from recon.data.files import HEIF_SUFFIXES, marks_movers
from recon.data.orientation import as_stored, upright
from recon.data.scene import Photo
from recon.errors import InputError
from recon.extras import import_extra

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
Size = tuple[int, int]  # width, height

if Image.MAX_IMAGE_PIXELS:  # Pillow warns from 89 megapixels, which cameras exceed; our own limit refuses
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.MAX_PIXELS)


@dataclass(frozen=True)
class Header:
    size: Size
    has_alpha: bool


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):  # its `size` is the upright one
            size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
            return Header(size, image.has_transparency_data)
        return Header(image.size, image.has_transparency_data)


def read_orientation(path: Path) -> int:
    with open_image(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def stored_pixels(image: Image.Image, mode: str) -> np.ndarray:
    """Pillow turns a TIFF upright as it loads it, and no other format."""
    turn = image.getexif().get(ExifTags.Base.Orientation, 1) if image.format == "TIFF" else 1
    return as_stored(np.array(image if image.mode == mode else image.convert(mode)), turn)


def read_pixels(path: Path) -> np.ndarray:
    """(H, W, 3) uint8, or (H, W, 4) if some pixel is not opaque."""
    with open_image(path) as image:
        if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these instead of scaling
            grey = np.nan_to_num(stored_pixels(image, image.mode).astype(np.float32))
            return _to_bytes(grey * (255 if image.mode == "F" else 1 / 257))[..., None].repeat(3, -1)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        pixels, profile = stored_pixels(image, mode), image.info.get("icc_profile")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile)):
        pixels[..., :3] = transform.apply(Image.fromarray(pixels[..., :3]))
    return pixels[..., :3] if mode == "RGBA" and pixels[..., 3].min() == 255 else pixels


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself. Also for a profile that is damaged or not RGB, which viewers pass over too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        shareable = ImageCms.Flags.NOCACHE  # between threads
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=shareable)
    except (OSError, ImageCms.PyCMSError):
        return None


def read_mask(path: Path) -> np.ndarray:
    """(H, W) float32: 1 to keep, 0 where masked. The brightest value is 1, so masks of 0 and 1 work too."""
    pixels = read_pixels(path)
    values = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    if marks_movers(path):
        return (values == 0).astype(np.float32)
    if pixels.shape[-1] == 4:
        values = pixels[..., 3]
    return values.astype(np.float32) / max(1, int(values.max()))


def same_shape(size: Size, other: Size) -> bool:
    """At any scale, with each side rounded either way."""
    slack = max(sum(size), sum(other))
    return abs(size[0] * other[1] - size[1] * other[0]) <= slack and not size[::-1] == other != size


def load_photo(shot: Shot, camera: Camera, mask_is_alpha: bool = False) -> Photo:
    """The photo at the camera's size."""
    size = camera.width, camera.height
    pixels = read_pixels(shot.photo)
    stored = pixels.shape[1], pixels.shape[0]
    alpha = pixels[..., 3] / np.float32(255) if pixels.shape[-1] == 4 else None
    ignore, mask = pixels_without_rays(camera), None if shot.mask is None else read_mask(shot.mask)
    if mask is not None and shot.original and not same_shape(mask.shape[::-1], stored):
        mask = upright(mask, read_orientation(shot.original))
    if mask is not None and mask_is_alpha:
        alpha = area_average(mask, stored) * (1 if alpha is None else alpha)
    elif mask is not None:
        masked = torch.from_numpy(area_average(mask < 0.5, size) > 1e-3)  # any part of the pixel
        ignore = masked if ignore is None else masked | ignore
    if rim := int(shot.rim * max(size)):
        border = torch.ones(size[::-1], dtype=torch.bool, device="cpu")
        border[rim:-rim, rim:-rim] = False
        ignore = border if ignore is None else border | ignore

    if alpha is not None and (size != stored or (shot.mask and mask_is_alpha)):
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
    formats: tuple[str, ...] = FORMATS
    if path.suffix.lower() in HEIF_SUFFIXES:
        import_extra("pi_heif", "heic", f"Reading {path}").register_heif_opener()
        formats += ("HEIF",)
    with limits.reading(path), path.open("rb") as file:
        try:
            with Image.open(file, formats=formats) as image:
                limits.check_pixels(*image.size, path)
                yield image
        except InputError:
            raise
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{path} is past the limit of {limits.MAX_PIXELS:,} pixels. Use smaller images."
            ) from error
        except UnidentifiedImageError as error:
            raise InputError(f"{path} is damaged or not an image ({', '.join(formats)}). {cure}") from error
        except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error) as error:
            raise InputError(f"{path} is damaged: {error}. {cure}") from error
