"""Recognises 360° photos, which no lens here describes, by their tags or else by their pixels."""

import re
from collections.abc import Iterable

import numpy as np
from PIL import ExifTags, Image

from recon.errors import InputError

UNSUPPORTED = (
    "360° (equirectangular) pictures are not supported yet. Export ordinary perspective views from them, as "
    "the camera's app or ffmpeg's v360 filter does, and use those."
)
SUFFIXES = (".insp", ".insv", ".360", ".osv")  # Insta360's, GoPro's and DJI's, before stitching
CAMERA_MODELS = ("EQUIRECTANGULAR", "SPHERICAL", "SPHERE", "PANORAMA", "LATLONG", "OMNIDIRECTIONALSTEREO")
MAKERS = re.compile(r"360|theta|gopro (max|fusion)|qoocam|sm-(c200|r210)|lg-r105", re.IGNORECASE)
PROJECTION = re.compile(rb"""ProjectionType\s*(=\s*["']|>)\s*(equirectangular|cylindrical)""", re.IGNORECASE)
SAMPLED = 5


def refusal(what: object) -> InputError:
    return InputError(f"{what}. {UNSUPPORTED}")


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


def look_spherical(pictures: Iterable[np.ndarray]) -> bool:
    """Whether most of the (H, W, channels) pictures wrap around."""
    votes = [_wraps_around(pixels) for pixels in pictures]
    return 2 * sum(votes) > len(votes)


def _wraps_around(pixels: np.ndarray) -> bool:
    """The top and bottom rows are each one spot, and detail runs on from the right edge into the left."""
    if not is_two_to_one((pixels.shape[1], pixels.shape[0])) or len(pixels) < 32:
        return False
    picture = Image.fromarray(pixels[..., :3]).convert("L").convert("F")
    grey = np.asarray(picture.reduce(max(1, picture.height // 256)))
    spreads = grey.std(1)
    if max(spreads[0], spreads[-1]) > 0.5 * np.median(spreads):
        return False
    detail = np.diff(grey, axis=0).T
    detail /= np.linalg.norm(detail, axis=1, keepdims=True) + 1  # plain edges prove nothing
    inward = len(detail) // 16  # a level horizon is as alike at any distance
    return detail[0] @ detail[-1] > 0.3 + max(0, detail[0] @ detail[inward], detail[-1] @ detail[-inward])
