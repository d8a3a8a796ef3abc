"""Recognises 360° photos by their tags, or else by their pixels."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
from PIL import ExifTags, Image

from recon.errors import InputError

SUFFIXES = (".insp", ".insv", ".360", ".osv")  # Insta360's, GoPro's and DJI's, before stitching
CAMERA_MODELS = ("EQUIRECTANGULAR", "SPHERICAL", "LATLONG")
MAKERS = re.compile(r"360|theta|gopro (max|fusion)|qoocam|sm-(c200|r210)|lg-r105", re.IGNORECASE)
PROJECTION = re.compile(rb"""ProjectionType\s*(=\s*["']|>)\s*(equirectangular|cylindrical)""", re.IGNORECASE)
SAMPLED = 5
DARK = 30  # of 255, around a fisheye's circle

Layout = Literal["equirectangular", "dual-fisheye"]


def refusal(what: object) -> InputError:
    return InputError(
        f"{what}. Export whole 360° pictures that are equirectangular, not stereo, and twice as wide as "
        "they are high, as the camera's app does."
    )


def is_two_to_one(size: tuple[int, int]) -> bool:
    return abs(size[0] - 2 * size[1]) <= 2


def is_tagged(image: Image.Image) -> bool:
    """A view cut from a panorama may inherit its tags, but not its shape."""
    xmp = image.info.get("xmp") or b""
    xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
    if PROJECTION.search(xmp):
        area = dict(re.findall(rb"CroppedAreaImage(Width|Height)Pixels\W+([1-9]\d{0,8})", xmp))
        shape = int(area[b"Width"]) / int(area[b"Height"]) if len(area) == 2 else 2
        return image.width > 1.95 * image.height or abs(image.width / image.height / shape - 1) < 0.01
    if not (is_two_to_one(image.size) and "exif" in image.info):
        return False
    exif = image.getexif()
    return bool(MAKERS.search(f"{exif.get(ExifTags.Base.Make)} {exif.get(ExifTags.Base.Model)}"))


def layout_of(pictures: Iterable[np.ndarray], is_tagged: bool) -> Layout | None:
    """That of most of the 2:1 (H, W, channels) pictures. A camera tags its unstitched ones too."""
    greys = [_small_grey(pixels) for pixels in pictures]
    if 2 * sum(map(_has_two_circles, greys)) > len(greys):
        return "dual-fisheye"
    return "equirectangular" if is_tagged or 2 * sum(map(_wraps_around, greys)) > len(greys) else None


def _small_grey(pixels: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(pixels[..., :3]).convert("L").convert("F")
    return np.asarray(picture.reduce(max(1, picture.height // 256)))


def _has_two_circles(grey: np.ndarray) -> bool:
    """Each half is dark in its corners, and mostly lit just inside the circle that it holds."""
    y, x = (np.indices(grey.shape) + 0.5) / len(grey)
    radii = 2 * np.hypot(x % 1 - 0.5, y - 0.5)
    corners, rim = grey[radii > 1.15], grey[(radii > 0.8) & (radii < 0.9)]
    return len(grey) >= 32 and bool(np.mean(corners < DARK) > 0.98 and np.mean(rim > DARK) > 0.6)


def _wraps_around(grey: np.ndarray) -> bool:
    """The top and bottom rows are each one spot, and detail runs on from the right edge into the left."""
    if len(grey) < 32:
        return False
    spreads = grey.std(1)
    if max(spreads[0], spreads[-1]) > 0.5 * np.median(spreads):
        return False
    detail = np.diff(grey, axis=0).T
    detail /= np.linalg.norm(detail, axis=1, keepdims=True) + 1  # plain edges prove nothing
    inward = len(detail) // 16  # a level horizon is as alike at any distance
    usual = max(0, detail[0] @ detail[inward], detail[-1] @ detail[-inward])
    return detail[0] @ detail[-1] > 0.3 + 0.75 * usual
