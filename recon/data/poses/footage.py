"""Finds unposed photos or a video, and writes from them the upright images that a scene holds."""

import hashlib
import io
import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from scipy.ndimage import laplace
from tqdm import tqdm

from recon.data import limits
from recon.data.files import VIDEO_SUFFIXES, entries, photo_folders, photos_in
from recon.data.photos import open_image, read_pixels
from recon.errors import InputError

log = logging.getLogger(__name__)

CANDIDATES = 4  # video frames compared for each one kept
UNREADABLE_SUFFIXES = (".heic", ".heif", ".avif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".exr")


@dataclass(frozen=True)
class Footage:
    folder: Path
    files: list[Path]  # photos, or one video

    @property
    def is_video(self) -> bool:
        return self.files[0].suffix.lower() in VIDEO_SUFFIXES

    def __str__(self) -> str:
        return str(self.files[0] if self.is_video else self.folder)

    def fingerprint(self) -> str:
        """Of names and contents, so it survives a move or a copy and changes with any edit."""
        digest = hashlib.sha256()
        for path in self.files:
            with limits.reading(path), path.open("rb") as file:
                digest.update(ascii(path.relative_to(self.folder).as_posix()).encode())
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def images(self, video_frames: int) -> Iterator[tuple[str, bytes]]:
        """The name and the file's content of each image."""
        if self.is_video:
            return _sharpest_frames(self.files[0], video_frames)
        return (
            _upright(path, path.relative_to(self.folder).as_posix())
            for path in tqdm(self.files, "Checking photos", leave=False, disable=None)
        )


def find_footage(path: Path) -> Footage | None:
    if path.is_file():
        return Footage(path.parent, [path]) if path.suffix.lower() in VIDEO_SUFFIXES else None
    folders = [*photo_folders(path), path / "input"]
    for folder in folders:  # these may have a subfolder for each camera
        if photos := [photo for part in (folder, *entries(folder)) for photo in photos_in(part)]:
            limits.check_count(len(photos), limits.MAX_VIEWS, "photos", folder)
            return Footage(folder, photos)
    photos = photos_in(path)
    videos = [file for file in entries(path) if file.suffix.lower() in VIDEO_SUFFIXES]
    if len(photos) < 3 and videos:  # a thumbnail or two beside a video are not the capture
        if len(videos) > 1:
            raise InputError(f"{path} holds {len(videos)} videos. Give the path of one, such as {videos[0]}.")
        return Footage(path, videos)
    if photos:
        return Footage(path, photos)
    for file in (file for folder in (*folders, path) for file in entries(folder)):
        if file.suffix.lower() in UNREADABLE_SUFFIXES:
            raise InputError(f"{file} is in a format that is not read. Export the photos as JPEG or PNG.")
    return None


def camera_signature(path: Path) -> tuple[object, ...]:
    """Photos with the same signature share one set of intrinsics."""
    with open_image(path) as image:
        exif = image.getexif()
        focal = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLength)
        return image.size, exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model), str(focal)


def _upright(path: Path, name: str) -> tuple[str, bytes]:
    """The file as it is, unless EXIF says to turn it or COLMAP might not read it."""
    pixels = read_pixels(path)  # names a damaged photo now, where COLMAP would use half of it
    name = name.encode(errors="replace").decode()
    with open_image(path) as image:
        is_jpeg, exif = image.format in ("JPEG", "MPO"), image.getexif()
        turned = exif.get(ExifTags.Base.Orientation) in range(2, 9)
        if not turned and image.mode in ("RGB", "RGBA", "L") and (is_jpeg or image.format == "PNG"):
            return name, path.read_bytes()
        plain = Image.fromarray(pixels)
        if is_jpeg:
            plain.info["exif"] = image.info.get("exif", b"")  # it holds the focal length
        elif turned:
            plain.getexif()[ExifTags.Base.Orientation] = exif[ExifTags.Base.Orientation]
        ImageOps.exif_transpose(plain, in_place=True)
        if is_jpeg:
            return name, _encoded(plain, "JPEG")
        return name if name.lower().endswith(".png") else f"{name}.png", _encoded(plain, "PNG")


def _encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=97, subsampling=0, compress_level=1, exif=image.info.get("exif", b""))
    return buffer.getvalue()


def _sharpest_frames(video: Path, count: int) -> Iterator[tuple[str, bytes]]:
    """Cuts the video into `count` equal stretches, and takes the least blurred frame of each."""
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise InputError(
            f"Reading {video} needs the video extra. In recon's checkout: pip install '.[video]'"
        ) from error
    path = str(video.absolute())
    try:
        with closing(imageio_ffmpeg.read_frames(path)) as probe:
            facts = next(probe)
        limits.check_pixels(facts["size"][0], facts["size"][1], video)
        seconds = facts["duration"] or imageio_ffmpeg.count_frames_and_secs(path)[1]
        rate = min(facts["fps"] or 30, CANDIDATES * count / max(seconds, 1e-3))
        expected, read = max(1, round(rate * seconds)), 0
        with closing(imageio_ffmpeg.read_frames(path, output_params=["-vf", f"fps={rate:.6f}"])) as stream:
            size = next(stream)["size"]
            frames = enumerate(tqdm(stream, "Choosing frames", expected, leave=False, disable=None), 1)
            for stretch, group in groupby(frames, lambda f: (min(f[0], expected) - 1) * count // expected):
                candidates = ((number, Image.frombytes("RGB", size, data)) for number, data in group)
                read, frame = max(candidates, key=lambda candidate: _sharpness(candidate[1]))
                yield f"frame_{stretch:05d}.jpg", _encoded(frame, "JPEG")
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, LookupError) as error:
        raise InputError(f"{video} is damaged or holds no video. Copy or export it again.") from error
    if read + CANDIDATES < 0.9 * expected:
        log.warning(f"{video} ends after {read / rate:.0f} of its {seconds:.0f} seconds; it may be cut short")


def _sharpness(frame: Image.Image) -> float:
    grey = frame.convert("L").reduce(1 + max(frame.size) // 1000)
    return float(laplace(np.asarray(grey, np.float32)).var())
