"""Writing files so that no failure, be it of the power, leaves half of one."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from recon.errors import InputError

PARTIAL = ".partial-"  # begins the name of a folder whose files are still being written
# These are the user's mistakes. Any other error, such as a full disk, is the machine's.
WRONG_PLACE = {
    getattr(errno, name)
    for name in (
        "EACCES",
        "EEXIST",
        "EINVAL",
        "EISDIR",
        "ELOOP",
        "ENAMETOOLONG",
        "ENOENT",
        "ENOTDIR",
        "EPERM",
        "EROFS",
    )
}


@contextmanager
def staging(folder: Path, output: Path | None = None, earlier: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields an empty folder. Its files take their places in `folder` only if the block succeeds.

    An error names the `output` that they make up, which is by default the folder. The files of an `earlier`
    output then go too, so that the two do not mix.
    """
    created = []
    try:
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=PARTIAL, dir=folder) as name:
            yield Path(name)
            _move_files(Path(name), folder, earlier)
    except OSError as error:
        message = f"Cannot write {output or folder}: {error.strerror or error}."
        if error.errno in WRONG_PLACE:
            raise InputError(f"{message} Choose another place.") from error
        raise OSError(f"{message} Nothing was replaced.") from error
    finally:
        with suppress(OSError):  # they are empty only after a failure
            for path in created:
                path.rmdir()


def _move_files(source: Path, target: Path, earlier: Iterable[Path]) -> None:
    paths = sorted(source.rglob("*"), key=lambda path: -len(path.parts))  # an index after what it lists
    moves = {path: target / path.relative_to(source) for path in paths if path.is_file()}
    for path, destination in moves.items():
        with path.open("r+b") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only now
        destination.parent.mkdir(parents=True, exist_ok=True)
    for path in set(earlier) - set(moves.values()):
        path.unlink(missing_ok=True)
    for path, destination in moves.items():
        path.replace(destination)
    with suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(target, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_partials(folder: Path) -> None:
    """What the writes of a killed process have left there."""
    for path in folder.glob(PARTIAL + "?" * 8):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which takes the place of `path` if the block succeeds."""
    refuse_folder(path)
    with staging(path.parent, path) as folder:
        yield folder / path.name


def refuse_folder(path: Path) -> None:
    """A device or a pipe too, since a file would take its place."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(
            f"{path} is a {'folder' if path.is_dir() else 'device or pipe'}. Give the name of a file."
        )


def refuse_to_overwrite(path: Path) -> None:
    if any(path.iterdir()) if os.path.isdir(path) else os.path.lexists(path):
        raise InputError(f"{path} already exists. Add --overwrite to replace it, or choose another --output.")
