"""The run folder: who may write to it, and how it moves."""

import errno
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recon.errors import InputError
from recon.export.files import remove_partials, replacing
from recon.export.ownership import QUICK_PNG, begins_with, refuse_foreign

CONFIG_HEADER = b"# The settings of this run, as recon resolved them.\n"
ELSEWHERE = "choose another folder with --set output=..."
# What a run writes at its end, and the signature of each.
RESULTS = {
    "metrics.json": rb'\{\s*"psnr": .*"train_seconds": .*"primitives": ',
    "transforms.json": rb'\{\s+(?:"camera_model": "\w+",\s+)?"frames": \[\r?\n  \{\r?\n   "file_path": ',
    "splats.ply": rb"ply\n(?:[^\n]*\n){1,2}comment Vertical axis:(?: -?[01]\.[0-9]{6}){3}\n",
    "renders/test/**/*.png": QUICK_PNG,
}
BARE_SPLATS = rb"ply\nformat binary_little_endian 1.0\nelement vertex "  # of runs with version 1 checkpoints


@contextmanager
def claim(folder: Path, resume: bool, capture: Path | None = None) -> Iterator[None]:
    """Makes this process the folder's only writer. The lock is the system's, so it dies with the process."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        _refuse_to_overwrite(folder, resume)
        if capture and folder == capture and not (folder / "checkpoints").is_dir():
            raise InputError(
                f"{folder} is the capture. A run's transforms.json would be read in place of its poses, "
                f"so {ELSEWHERE}"
            )
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is training in {folder}. Stop it, or {ELSEWHERE}") from None
    except OSError as error:
        kind = OSError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(f"Cannot write to {folder}: {error.strerror}. Put that right, or {ELSEWHERE}") from None
    try:
        _refuse_to_overwrite(folder, resume)  # another run may have ended since the first look
        for place in (folder, folder / "checkpoints", *folder.glob("renders/test/**/")):
            remove_partials(place)
        if launcher := _launcher():
            with replacing(folder / ".launcher") as partial:
                partial.write_bytes(launcher.encode())
        yield
    finally:
        lock.release()
        if created and not (folder / "config.yaml").exists():  # the run never began
            with suppress(OSError):
                for name in (".lock", ".launcher"):
                    (folder / name).unlink(missing_ok=True)
                for path in created:
                    path.rmdir()


def restarted_by_torchrun(folder: Path) -> bool:
    """Whether the torchrun that started this process also started the run in `folder`."""
    try:
        return (folder / ".launcher").read_text(encoding="utf-8") == _launcher()
    except OSError:
        return False


def write_config(folder: Path, config: str) -> None:
    with replacing(folder / "config.yaml") as partial:
        partial.write_bytes(CONFIG_HEADER + config.encode())


def belongs_to_run(config: Path) -> bool:
    """Whether a scene file is the config.yaml of the run that lies beside it."""
    beside = any(config.with_name(name).is_dir() for name in ("checkpoints", "tensorboard"))
    return config.name == "config.yaml" and beside and config.read_bytes().startswith(CONFIG_HEADER.strip())


def moved_along(settings: Mapping[str, Any], before: Path, now: Path) -> dict[str, Path]:
    """Finds the paths that are gone where they would be, had they moved with the run folder."""
    found = {}
    for key, path in settings.items():
        if isinstance(path, Path) and not os.path.exists(path):
            with suppress(ValueError, OSError):  # on another drive, or not there either
                found[key] = (now / os.path.relpath(path, before)).resolve(strict=True)
    return found


def _launcher() -> str | None:
    run_id = os.environ.get("TORCHELASTIC_RUN_ID")
    return None if run_id is None else f"{run_id} {socket.gethostname()} {os.getppid()}"


def _refuse_to_overwrite(folder: Path, resume: bool) -> None:
    has_checkpoint = any(re.fullmatch(r"step-[0-9]+\.pt", path.name) for path in folder.glob("checkpoints/*"))
    continues = resume and has_checkpoint
    if not continues and (has_checkpoint or begins_with(folder / "metrics.json", RESULTS["metrics.json"])):
        offer = (
            "Add --resume to continue it, or" if has_checkpoint else "It has no checkpoint to resume from, so"
        )
        raise InputError(f"{folder} already holds a run. {offer} {ELSEWHERE}")
    signatures = dict(RESULTS)
    if (folder / "metrics.json").exists() and not (folder / "transforms.json").exists():
        signatures["splats.ply"] = BARE_SPLATS
    cure = f"Move it, or {ELSEWHERE}"
    refuse_foreign([folder / "config.yaml"], re.escape(CONFIG_HEADER.strip()), cure)
    for name, signature in signatures.items():
        paths = folder.glob(name) if "*" in name else [folder / name]  # glob passes over a dangling link
        refuse_foreign(paths, signature if continues else None, cure)
