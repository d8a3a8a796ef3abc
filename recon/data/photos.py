"""Decodes photos and masks to 8 bits at the size that training uses.

Pixels are taken as stored. EXIF orientation is not applied, since poses refer to the stored pixels.
Colours are converted to sRGB.
"""

import io
import math
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError
from scipy.sparse import csr_array

from recon.data import limits, panoramas
from recon.data.camera import Camera
from recon.data.capture import Shot
from recon.data.deep_tiff import SIGNATURES, DeepTiff
from recon.data.distorted import Size, undistorted
from recon.data.files import HEIF_SUFFIXES, marks_movers
from recon.data.orientation import as_stored, upright
from recon.data.scene import Photo
from recon.data.sphere import cut_face, size_for
from recon.errors import InputError
from recon.extras import import_extra

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error, zlib.error)

if Image.MAX_IMAGE_PIXELS:  # Pillow warns from 89 megapixels, which cameras exceed; our own limit refuses
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.MAX_PIXELS)


@dataclass(frozen=True)
class Header:
    size: Size
    has_alpha: bool
    is_panorama: bool  # by its tags


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        size = image.size
        if isinstance(image, TiffImagePlugin.TiffImageFile):  # its `size` is the upright one
            size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        return Header(size, image.has_transparency_data, panoramas.is_tagged(image))


def find_panoramas(headers: dict[Path, Header]) -> dict[Path, panoramas.Layout]:
    """A few photos speak for all that have their size, and their tags or lack of them."""
    groups = defaultdict(list)
    for path, header in headers.items():
        if panoramas.is_two_to_one(header.size):
            groups[header].append(path)
        elif header.is_panorama:
            raise panoramas.refusal(f"{path} is only part of a panorama")
    found: dict[Path, panoramas.Layout] = {}
    for header, paths in groups.items():
        sample = paths[:: math.ceil(len(paths) / panoramas.SAMPLED)]
        if layout := panoramas.layout_of(map(read_pixels, sample), header.is_panorama):
            found |= dict.fromkeys(paths, layout)
    return found


def read_orientation(path: Path) -> int:
    with open_image(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def stored_pixels(image: Image.Image, mode: str) -> np.ndarray:
    """Pillow turns a TIFF upright as it loads it, and no other format."""
    if isinstance(image, DeepTiff):
        return image.values()
    turn = image.getexif().get(ExifTags.Base.Orientation, 1) if image.format == "TIFF" else 1
    return as_stored(np.array(image if image.mode == mode else image.convert(mode)), turn)


def read_pixels(path: Path) -> np.ndarray:
    """(H, W, 3) uint8, or (H, W, 4) if some pixel is not opaque."""
    with open_image(path) as image:
        profile = image.info.get("icc_profile")
        profile = profile if isinstance(profile, bytes) else b""
        if isinstance(image, DeepTiff) or image.mode == "F":
            values = _from_0_to_1(np.atleast_3d(stored_pixels(image, image.mode)))
            colors = values[..., : 3 if values.shape[2] > 2 else 1]
            alpha = values[..., colors.shape[2] :]
            if isinstance(image, DeepTiff) and image.is_premultiplied and alpha.size:
                colors = colors / alpha.clip(1e-6)
            colors = np.broadcast_to(colors, (*values.shape[:2], 3))
            if (matrix := _linear_to_srgb(profile)) is not None:  # before rounding, which would band shadows
                colors, profile = _gamma_encoded(colors @ matrix), b""
            pixels = _to_bytes(255 * np.dstack([colors, alpha]))
        elif image.mode.startswith("I"):  # Pillow's own conversion clips these instead of scaling
            return _to_bytes(stored_pixels(image, image.mode) / np.float32(257))[..., None].repeat(3, -1)
        else:
            pixels = stored_pixels(image, "RGBA" if image.has_transparency_data else "RGB")
    if profile and (transform := _to_srgb(profile)):
        pixels[..., :3] = transform.apply(Image.fromarray(pixels[..., :3]))
    return pixels[..., :3] if pixels.shape[2] == 4 and pixels[..., 3].min() == 255 else pixels


def _from_0_to_1(stored: np.ndarray) -> np.ndarray:
    """Floats run to 1 and somewhat beyond in highlights, or else to 255 or 65535 as converted integers do."""
    if stored.dtype.kind != "f":
        return stored.astype(np.float32) / np.iinfo(stored.dtype).max
    values = np.nan_to_num(stored.astype(np.float32), posinf=65535).clip(0, 65535)
    sample = values[:: len(values) // 64 + 1]
    if not sample.any() or np.median(sample[sample > 0]) < 4:
        return values
    return values / (255 if np.percentile(sample, 99) < 300 else 65535)


def _gamma_encoded(linear: np.ndarray) -> np.ndarray:
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear.clip(0) ** (1 / 2.4) - 0.055)


@lru_cache(maxsize=8)
def _linear_to_srgb(profile: bytes) -> np.ndarray | None:
    """For a profile of linear light, the matrix that takes rows of its colours to linear sRGB."""
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        grey = ImageCms.profileToProfile(Image.new("RGB", (1, 1), (128, 128, 128)), source, srgb)
    except (OSError, ImageCms.PyCMSError):
        return None
    if not source.profile.is_matrix_shaper or abs(np.mean(np.asarray(grey)) - 188) > 3:
        return None
    own, wanted = (
        np.array([getattr(one, f"{name}_colorant")[0] for name in ("red", "green", "blue")], np.float32)
        for one in (source.profile, srgb)
    )
    return own @ np.linalg.inv(wanted)


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself. Also for a profile that is damaged or not RGB, which viewers pass over too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB") and _linear_to_srgb(profile) is None:
            return None
        shareable = ImageCms.Flags.NOCACHE  # between threads
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=shareable)
    except (OSError, ImageCms.PyCMSError):
        return None


def read_mask(shot: Shot) -> np.ndarray:
    """(h, w) float32, laid as the photo is: 1 to keep, 0 where masked. Masks of 0 and 1 work too."""
    assert shot.mask
    pixels = read_pixels(shot.mask)
    values = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    if marks_movers(shot.mask):
        mask = (values == 0).astype(np.float32)
    else:
        values = pixels[..., 3] if pixels.shape[-1] == 4 else values
        mask = values.astype(np.float32) / max(1, int(values.max()))
        mask = 1 - mask if shot.mask_is_inverted else mask
    if shot.original and not same_shape((mask.shape[1], mask.shape[0]), shot.camera.intrinsics[:2]):
        mask = upright(mask, read_orientation(shot.original))
    return undistorted(mask, shot)


def same_shape(size: Size, other: Size) -> bool:
    """At any scale, with each side rounded either way."""
    slack = max(sum(size), sum(other))
    return abs(size[0] * other[1] - size[1] * other[0]) <= slack and not size[::-1] == other != size


def check_shape(path: Path, size: Size, other: str, expected: Size) -> None:
    """Any scale will do, but another shape is a crop or a turn."""
    if same_shape(size, expected):
        return
    facts = f"{path} is {size[0]} × {size[1]}, but {other} is {expected[0]} × {expected[1]}"
    if same_shape(size[::-1], expected):
        raise InputError(
            f"{facts}: width and height are swapped. Pixels are read as stored, without EXIF orientation. "
            "Rotate the stored pixels, or estimate poses from these files with `recon poses`."
        )
    raise InputError(
        f"{facts}, which is another shape. Use the uncropped files that the poses were made from."
    )


def load_photo(shot: Shot, camera: Camera) -> Photo:
    """The photo at the camera's size."""
    if shot.panorama:
        return cut_face(_whole_panorama(shot.panorama, size_for(camera)), shot.face, camera)
    size = camera.width, camera.height
    pixels = read_pixels(shot.photo)
    stored = pixels.shape[1], pixels.shape[0]
    alpha = pixels[..., 3] / np.float32(255) if pixels.shape[-1] == 4 else None
    ignore, unwanted = pixels_without_rays(camera), []
    if alpha is not None and shot.alpha_is_ignored:
        unwanted.append(alpha < 0.5)
        pixels, alpha = pixels[..., :3], None
    if shot.mask and shot.mask_is_empty:
        alpha = area_average(read_mask(shot), stored) * (1 if alpha is None else alpha)
    elif shot.mask:
        unwanted.append(read_mask(shot) < 0.5)
    if shot.carrier is not None:
        unwanted.append(shot.carrier)
    for region in unwanted:
        masked = torch.from_numpy(area_average(region, size) > 1e-3)  # any part of the pixel
        ignore = masked if ignore is None else masked | ignore
    if rim := int(shot.rim * max(size)):
        border = torch.ones(size[::-1], dtype=torch.bool, device="cpu")
        border[rim:-rim, rim:-rim] = False
        ignore = border if ignore is None else border | ignore

    if alpha is not None and (size != stored or (shot.mask and shot.mask_is_empty)):
        coverage = area_average(alpha, size)
        planes = [area_average(pixels[..., c] * alpha, size) / coverage.clip(1e-9) for c in range(3)]
        pixels = np.stack([_to_bytes(plane) for plane in (*planes, coverage * 255)], -1)
    elif size != stored:
        pixels = np.stack([_to_bytes(area_average(pixels[..., c], size)) for c in range(3)], -1)
    return Photo(torch.from_numpy(np.ascontiguousarray(pixels)), ignore)


@lru_cache(maxsize=2)
def _whole_panorama(shot: Shot, size: Size) -> Photo:
    """Averaged down to about that size. One that is near it would only be blurred."""
    stored = read_header(shot.photo).size
    return load_photo(shot, shot.camera.resized(*(size if stored[0] > 1.1 * size[0] else stored)))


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
            with _opened(file, formats) as image:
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
        except NotImplementedError as error:
            raise InputError(
                f"{path} {error}. It can be read if saved as an uncompressed RGB TIFF."
            ) from error
        except DAMAGE as error:
            raise InputError(f"{path} is damaged: {error}. {cure}") from error


def _opened(file: IO[bytes], formats: Sequence[str]) -> Image.Image:
    try:
        return Image.open(file, formats=list(formats))
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(4) not in SIGNATURES:
            raise
        file.seek(0)
        return DeepTiff(file)
