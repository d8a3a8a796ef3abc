"""Finds the files that a capture names, as they are spelt on this disk."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from recon.data import limits
from recon.errors import InputError

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts")
CLUTTER = (".", "__MACOSX", "@eaDir")  # prefixes of what file managers leave behind


def entries(folder: Path) -> list[Path]:
    """What a folder holds, by name, without clutter. Nothing if it is not a folder."""
    if not os.path.isdir(folder):
        return []
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(CLUTTER)]
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error


def photos_in(folder: Path) -> list[Path]:
    photos = [path for path in entries(folder) if path.suffix.lower() in PHOTO_SUFFIXES and not path.is_dir()]
    limits.check_count(len(photos), limits.MAX_VIEWS, "photos", folder)
    return photos


def photo_folders(root: Path, stem: str = "images") -> list[Path]:
    """`images`, then `images_2`, `images_4` and so on: from the largest photos to the smallest."""
    matches = [
        (re.fullmatch(rf"{stem}(?:_(\d+))?", path.name, re.IGNORECASE), path) for path in entries(root)
    ]
    return [path for _, path in sorted((int(match[1] or 0), path) for match, path in matches if match)]


def portable(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Finder:
    """Looks names up whatever their case, slashes and Unicode form. It lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def file(self, folder: Path, name: str) -> Path | None:
        relative = portable(name)
        if os.path.isfile(folder / relative):
            return folder / relative
        for part in relative.parts:
            child = (
                folder / part if os.path.isdir(folder / part) else self._listing(folder).get(_folded(part))
            )
            if child is None:
                return None
            folder = child
        return folder if os.path.isfile(folder) else None

    def image(self, folder: Path, name: str) -> Path | None:
        """Also finds a name that lacks its extension."""
        return self._first(folder, (name + suffix for suffix in ("", *PHOTO_SUFFIXES)))

    def converted(self, folder: Path, name: str) -> Path | None:
        """Also finds `a.png` for `a.jpg`."""
        stem, suffix = os.path.splitext(name)
        return self.image(folder, name) or (
            self.image(folder, stem) if suffix.lower() in PHOTO_SUFFIXES else None
        )

    def photos(self, folders: Iterable[Path], names: list[str]) -> list[Path | None]:
        """The named photos, from the first of the folders that holds the most of them.

        Another extension is accepted only where no name matches as it stands, so that a missing `a.jpg`
        is not replaced by some other `a.png`.
        """
        best: list[Path | None] = [None] * len(names)
        for folder in folders:
            found = [self.image(folder, name) for name in names]
            if not any(found):
                found = [self.converted(folder, name) for name in names]
            best = min(best, found, key=lambda paths: paths.count(None))
            if None not in best:
                break
        return best

    def _first(self, folder: Path, names: Iterable[str]) -> Path | None:
        return next(filter(None, (self.file(folder, name) for name in names)), None)

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            self._listings[folder] = {_folded(path.name): path for path in entries(folder)}
        return self._listings[folder]
