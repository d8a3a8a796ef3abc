"""Writing files so that a failure never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recon.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which takes the place of `path` if the block succeeds."""
    partial = path.with_name(f".partial-{os.getpid()}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch()  # so that a read-only folder fails before the work, not after it
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error


def refuse_to_overwrite(path: Path) -> None:
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise InputError(f"{path} already exists. Add --overwrite to replace it, or choose another --output.")
