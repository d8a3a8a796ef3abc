"""Finds unposed photos or a video, and writes from them the upright images that a scene holds."""

import hashlib
import io
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image
from tqdm import tqdm

from recon.data import limits, panoramas
from recon.data.capture import some
from recon.data.files import VIDEO_SUFFIXES, entries, photo_folders, photos_in
from recon.data.orientation import upright
from recon.data.photos import open_image, read_pixels
from recon.data.poses.video import sharpest_frames
from recon.errors import InputError

log = logging.getLogger(__name__)

RAW_SUFFIXES = (
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".raf",
    ".orf",
    ".rw2",
    ".pef",
    ".srw",
    ".gpr",
    ".raw",
)
UNREADABLE_SUFFIXES = (
    *RAW_SUFFIXES,
    ".avif",
    ".jxl",
    ".jp2",
    ".exr",
    ".hdr",
    ".gif",
    ".tga",
    ".psd",
    *panoramas.SUFFIXES,
)
TIMED_FRAME = "frame_"  # how the names of frames that are spaced by time begin
NESTING = 2  # as in DCIM/100MEDIA
NOT_PHOTOS = re.compile(
    "(?<![a-z])(mask|depth|disparity|confidence|normal|thumb(nail)?|preview|render|sparse|dense)s?(?![a-z])",
    re.IGNORECASE,
)
OTHER_WORK = ("config.yaml", "poses.json", "transforms.json", "transforms_train.json", "sparse")


@dataclass(frozen=True)
class Footage:
    folder: Path
    files: list[Path]  # photos, or one video
    by_time: bool = False  # how a video's frames are spaced, if not by motion

    @property
    def is_video(self) -> bool:
        return self.files[0].suffix.lower() in VIDEO_SUFFIXES

    def __str__(self) -> str:
        return str(self.files[0] if self.is_video else self.folder)

    def fingerprint(self) -> str:
        """Of names and contents, so it survives a move or a copy and changes with any edit."""
        return fingerprint((path.relative_to(self.folder).as_posix(), path) for path in self.files)

    def images(self, video_frames: int) -> Iterator[tuple[str, bytes]]:
        """The name and the file's content of each image."""
        if self.is_video:
            frames = sharpest_frames(self.files[0], video_frames, self.by_time)
            prefix = TIMED_FRAME if self.by_time else "view_"
            return ((f"{prefix}{stretch:05d}.jpg", _encoded(frame, "JPEG")) for stretch, frame in frames)
        return (
            _upright(path, path.relative_to(self.folder).as_posix())
            for path in tqdm(self.files, "Checking photos", leave=False, disable=None)
        )

    def originals(self) -> dict[str, Path]:
        """The photo that each name which `images` may give was copied from."""
        names = {_copy_name(path.relative_to(self.folder).as_posix()): path for path in self.files}
        return {name + suffix: path for suffix in (".png", ".jpg", "") for name, path in names.items()}


def fingerprint(files: Iterable[tuple[str, Path]]) -> str:
    digest = hashlib.sha256()
    for name, path in files:
        with limits.reading(path), path.open("rb") as file:
            digest.update(ascii(name).encode())
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def find_footage(path: Path, others: Collection[Path] = ()) -> Footage | None:
    """`others` are folders of pictures that are no photos, such as masks."""
    if path.is_file():
        _refuse_unstitched([path])
        return Footage(path.parent, [path]) if path.suffix.lower() in VIDEO_SUFFIXES else None
    folders = [*photo_folders(path), path / "input"]
    videos = [file for file in entries(path) if file.suffix.lower() in VIDEO_SUFFIXES]
    for folder in (*folders, path):
        if folder == path and videos and len(photos_in(path)) < 3:  # a thumbnail or two are not the capture
            if len(videos) > 1:
                raise InputError(
                    f"{path} holds {len(videos)} videos. Give the path of one, such as {videos[0]}."
                )
            return Footage(path, videos)
        parts = list(_with_subfolders(folder, {other.resolve() for other in others}, NESTING))
        if photos := [photo for part in parts for photo in photos_in(part)]:
            limits.check_count(len(photos), limits.MAX_VIEWS, "photos", folder)
            _report_unused(parts, photos)
            return Footage(folder, photos)
    files = [file for folder in (*folders, path) for file in entries(folder)]
    _refuse_unstitched(files)
    for file in files:
        if file.suffix.lower() in UNREADABLE_SUFFIXES:
            raise InputError(f"{file} is in a format that is not read. Export the photos as JPEG or PNG.")
    return None


def _with_subfolders(folder: Path, others: set[Path], levels: int) -> Iterator[Path]:
    """There may be one for each camera or memory card. A run or another scene is neither."""
    yield folder
    for part in filter(os.path.isdir, entries(folder) if levels else ()):
        is_other = NOT_PHOTOS.search(part.name) or part.resolve() in others
        if not is_other and not any(os.path.exists(part / name) for name in OTHER_WORK):
            yield from _with_subfolders(part, others, levels - 1)


def _refuse_unstitched(files: list[Path]) -> None:
    for file in files:
        if file.suffix.lower() in panoramas.SUFFIXES:
            raise panoramas.refusal(f"{file} is in a 360° camera's own format")


def _report_unused(folders: list[Path], photos: list[Path]) -> None:
    """A raw file or a Live Photo's video that shares a photo's name is no loss."""
    used = {photo.with_suffix("") for photo in photos}
    files = (file for folder in folders for file in entries(folder) if file.with_suffix("") not in used)
    if unused := [file.name for file in files if file.suffix.lower() in UNREADABLE_SUFFIXES + VIDEO_SUFFIXES]:
        log.warning(
            f"{len(unused)} files in {folders[0]} are left out: {some(unused)}. Export such photos as JPEG "
            "or PNG. To use a video, give its own path."
        )


def _upright(path: Path, name: str) -> tuple[str, bytes]:
    """The file as it is, unless EXIF says to turn it or COLMAP might not read it."""
    pixels = read_pixels(path)  # names a damaged photo now, where COLMAP would use half of it
    with open_image(path) as image:
        is_jpeg, exif = image.format in ("JPEG", "MPO"), image.getexif()
        orientation = exif.pop(ExifTags.Base.Orientation, 1)
        plain = image.mode in ("RGB", "RGBA", "L") and (is_jpeg or image.format == "PNG")
        if plain and orientation not in range(2, 9):
            return _copy_name(name), path.read_bytes()
        copy = Image.fromarray(upright(pixels, orientation))
        if is_jpeg or image.format == "HEIF":
            content = _encoded(copy.convert("RGB"), "JPEG", exif.tobytes())  # EXIF holds the focal length
            return _copy_name(name if is_jpeg else f"{name}.jpg"), content
        return _copy_name(name if name.lower().endswith(".png") else f"{name}.png"), _encoded(copy, "PNG")


def _copy_name(name: str) -> str:
    """pycolmap takes only UTF-8."""
    return re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:X}", name)


def _encoded(image: Image.Image, kind: str, exif: bytes = b"") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=97, subsampling=0, compress_level=1, exif=exif)
    return buffer.getvalue()
