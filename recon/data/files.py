"""Finds the files that a capture names, as they are spelt on this disk."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from recon.data import limits
from recon.errors import InputError

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm", *HEIF_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts")
CLUTTER = (".", "__MACOSX", "@eaDir")  # prefixes of what file managers leave behind
MOVERS_PREFIX = "dynamic_mask_"
# As RealityScan, Metashape and instant-ngp name a mask.
MASKS_BESIDE = ("{name}.mask.png", "{stem}.mask.png", "{stem}_mask.png", MOVERS_PREFIX + "{stem}.png")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, by name, without clutter. Nothing if it is not a folder."""
    if not os.path.isdir(folder):
        return []
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(CLUTTER)]
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error


def photos_in(folder: Path) -> list[Path]:
    """Without their masks, and without a HEIC file that was converted to the photo beside it."""
    photos = [path for path in entries(folder) if path.suffix.lower() in PHOTO_SUFFIXES and not path.is_dir()]
    limits.check_count(len(photos), limits.MAX_VIEWS, "photos", folder)
    others = {folded(name) for photo in photos for name in _spelt(MASKS_BESIDE, photo.name)}
    converted = (photo for photo in photos if photo.suffix.lower() not in HEIF_SUFFIXES)
    others |= {folded(photo.stem + suffix) for photo in converted for suffix in HEIF_SUFFIXES}
    return [photo for photo in photos if folded(photo.name) not in others]


def marks_movers(mask: Path) -> bool:
    """instant-ngp's masks are not zero where something moves, which is the reverse of all others."""
    return mask.name.lower().startswith(MOVERS_PREFIX)


def photo_folders(root: Path, stem: str = "images") -> list[Path]:
    """`images`, then `images_2`, `images_4` and so on: from the largest photos to the smallest."""
    matches = [
        (re.fullmatch(rf"{stem}(?:_(\d+))?", path.name, re.IGNORECASE), path) for path in entries(root)
    ]
    return [path for _, path in sorted((int(match[1] or 0), path) for match, path in matches if match)]


def filled_folder(root: Path, *stems: str) -> Path | None:
    return next((folder for stem in stems for folder in photo_folders(root, stem) if entries(folder)), None)


def relative_names(photos: Sequence[Path]) -> list[str]:
    """Each photo's path below the deepest folder that holds them all, so never one that climbs out."""
    paths = [Path(os.path.abspath(photo)) for photo in photos]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return ["/".join(path.parts[max(1, depth) :]) for path in paths]


def portable(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _spelt(forms: Iterable[str], name: str) -> Iterable[str]:
    return (form.format(name=name, stem=os.path.splitext(name)[0]) for form in forms)


class Finder:
    """Looks names up whatever their case, slashes and Unicode form. It lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def file(self, folder: Path, name: str) -> Path | None:
        relative = portable(name)
        if os.path.isfile(folder / relative):
            return folder / relative
        for part in relative.parts:
            child = folder / part if os.path.isdir(folder / part) else self._listing(folder).get(folded(part))
            if child is None:
                return None
            folder = child
        return folder if os.path.isfile(folder) else None

    def image(self, folder: Path, name: str) -> Path | None:
        """Also finds a name that lacks its extension."""
        return self.first(folder, (name + suffix for suffix in ("", *PHOTO_SUFFIXES)))

    def converted(self, folder: Path, name: str) -> Path | None:
        """Also finds `a.png` for `a.jpg`."""
        stem, suffix = os.path.splitext(name)
        return self.image(folder, name) or (
            self.image(folder, stem) if suffix.lower() in PHOTO_SUFFIXES else None
        )

    def photos(self, folders: Iterable[Path], names: list[str]) -> list[Path | None]:
        """The named photos, from the first of the folders that holds any.

        Another extension is accepted only where no name matches as it stands, so that a missing `a.jpg`
        is not replaced by some other `a.png`.
        """
        for folder in folders:
            for find in (self.image, self.converted):
                if any(found := [find(folder, name) for name in names]):
                    return found
        return [None] * len(names)

    def companions(self, folder: Path, photos: Sequence[Path], forms: Sequence[str]) -> list[Path | None]:
        """Each photo's file in `folder`, by the first of the forms, such as `{stem}.png`, that is there.

        The files may repeat a folder or two that all the photos share, as in `masks/left/a.png`.
        """
        found = []
        for photo, name in zip(photos, relative_names(photos), strict=True):
            parts, depth = photo.relative_to(photo.anchor).parts, name.count("/") + 1
            places = (parts[-length:-1] for length in range(depth, depth + 3))
            names = ("/".join([*place, last]) for place in places for last in _spelt(forms, photo.name))
            files = (self.file(folder, name) for name in names)
            found.append(next((file for file in files if file and file != photo), None))
        return found

    def mask_beside(self, photo: Path) -> Path | None:
        return self.first(photo.parent, _spelt(MASKS_BESIDE, photo.name))

    def first(self, folder: Path, names: Iterable[str]) -> Path | None:
        return next(filter(None, (self.file(folder, name) for name in names)), None)

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            self._listings[folder] = {folded(path.name): path for path in entries(folder)}
        return self._listings[folder]
