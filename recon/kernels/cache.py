"""The build cache: where compiled kernels live and what they are keyed by."""

import hashlib
import os
import re
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent.parent  # includes are written from here: "kernels/common.h"


def cache_folder() -> Path:
    folder = Path(os.environ.get("RECON_CACHE") or user_cache_path("recon")).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_lock(artifact: Path) -> FileLock:
    """An OS lock, so it dies with the process that holds it."""
    return FileLock(f"{artifact}.lock")


def store(built: Path, artifact: Path) -> None:
    """Moves a finished build into its place, with a checksum beside it. The caller holds the lock."""
    Path(f"{artifact}.sha256").write_bytes(_checksum(built))
    built.replace(artifact)


def is_whole(artifact: Path) -> bool:
    """A power cut or a full disk can leave a file empty or short, and loading that may crash."""
    try:
        return Path(f"{artifact}.sha256").read_bytes() == _checksum(artifact)
    except FileNotFoundError:
        return False


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def included_sources(source: Path) -> dict[Path, str]:
    """The text of a source and of every header of ours that it reaches."""
    texts: dict[Path, str] = {}
    pending = [source]
    while pending:
        path = pending.pop()
        if path not in texts:
            texts[path] = path.read_text(encoding="utf-8")
            pending += [PACKAGE / name for name in re.findall(r'^#include "(.+)"', texts[path], re.MULTILINE)]
    return texts


def artifact_path(source: Path, suffix: str, *options: str) -> Path:
    """Where the build of `source` goes. `options` holds all else that changes the result."""
    digest = hashlib.sha256(repr([*included_sources(source).values(), *options]).encode()).hexdigest()
    return cache_folder() / f"{source.stem}-{digest[:20]}{suffix}"
