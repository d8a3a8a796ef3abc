"""Checkpoints: written whole or not at all, and read as if a stranger had made them."""

import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from recon.calibration.corrections import Corrections
from recon.data.camera import Camera
from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.files import replacing
from recon.field.protocol import State
from recon.training import thumbnails
from recon.training.clock import Position, Preparation
from recon.training.migrations import migrated
from recon.training.out_of_memory import is_out_of_memory
from recon.training.settings import Settings, settings_from_dict

FORMAT = "recon checkpoint"
VERSION = 3
MAX_VALUES = 20_000_000  # numbers, names and tensors; a camera has about 40

log = logging.getLogger(__name__)
T = TypeVar("T")


class Damaged(InputError):
    """A checkpoint that will never load, so that an older one may take its place."""


class Diverged(InputError):
    """A state that is not worth saving."""


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    position: Position
    transform: Similarity
    up: np.ndarray
    train_cameras: dict[str, Camera]  # as the scene gives them
    test_cameras: dict[str, Camera]
    learner: State
    corrections: Corrections = field(default_factory=Corrections)
    thumbnails: Tensor | None = None  # in the order of `train_cameras`; version 1 has none
    own_losses: tuple[str, ...] = ()  # the names of those given to `train`
    preparation: Preparation = field(default_factory=Preparation)

    def to_state(self) -> State:
        return {
            "format": FORMAT,
            "version": VERSION,
            "settings": self.settings.model_dump(mode="json"),
            "position": asdict(self.position),
            "transform": self.transform.to_dict(),
            "up": self.up.tolist(),
            "train_cameras": {name: camera.to_dict() for name, camera in self.train_cameras.items()},
            "test_cameras": {name: camera.to_dict() for name, camera in self.test_cameras.items()},
            "learner": self.learner,
            "corrections": self.corrections.to_state(),
            "thumbnails": self.thumbnails,
            "own_losses": list(self.own_losses),
            "preparation": asdict(self.preparation),
        }

    @classmethod
    def from_state(cls, state: State) -> "Checkpoint":
        position = Position(**state["position"])
        if not (
            isinstance(position.step, int)
            and 0 <= position.step < 2**31
            and 0 <= position.progress <= 1
            and 0 <= position.setup_seconds <= position.seconds < 1e12
        ):
            raise ValueError(f"impossible {position}")
        preparation = Preparation(**state.get("preparation", {}))
        if not all(0 <= seconds < 1e12 for seconds in astuple(preparation)):
            raise ValueError(f"impossible {preparation}")
        up = np.array([float(value) for value in state["up"]])
        if up.shape != (3,) or not abs(np.linalg.norm(up) - 1) < 1e-3:
            raise ValueError("up is not a unit vector")
        train, test = (
            {str(name): Camera.from_dict(camera) for name, camera in state[key].items()}
            for key in ("train_cameras", "test_cameras")
        )
        settings = settings_from_dict(state["settings"], "its settings")
        transform = Similarity.from_dict(state["transform"])
        corrections = Corrections.from_state(state["corrections"], train.keys())
        photos = state.get("thumbnails")
        if photos is not None and photos.shape != (len(train), *thumbnails.SHAPE):
            raise ValueError("the thumbnails do not match the cameras")
        learner, losses = dict(state["learner"]), tuple(map(str, state.get("own_losses", ())))
        return cls(
            settings, position, transform, up, train, test, learner, corrections, photos, losses, preparation
        )


def checkpoint_path(run_folder: Path, step: int) -> Path:
    return run_folder / "checkpoints" / f"step-{step:08d}.pt"


def checkpoint_paths(run_folder: Path) -> dict[int, Path]:
    """By step, newest first."""
    matches = (
        (re.fullmatch(r"step-([0-9]+)\.pt", path.name), path) for path in run_folder.glob("checkpoints/*")
    )
    return dict(sorted(((int(match[1]), path) for match, path in matches if match), reverse=True))


def check_finite(checkpoint: Checkpoint) -> None:
    if not all(_finite(holder[key]) for holder, key in _tensors(checkpoint.learner)):
        raise Diverged(
            f"Training diverged: at step {checkpoint.position.step} the model holds NaN or infinity, so it "
            "was not saved. Earlier checkpoints are intact. Lower the learning rates (optimizer.rates)."
        )


def save_checkpoint(checkpoint: Checkpoint, run_folder: Path) -> Path:
    """Writes it, and only then removes all others but the one before."""
    check_finite(checkpoint)
    step = checkpoint.position.step
    path = checkpoint_path(run_folder, step)
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint.to_state(), file)
    except (InputError, OSError, RuntimeError) as error:
        cause = error.__context__  # both torch and `replacing` put their own error over the system's
        if not isinstance(cause, OSError):
            raise
        raise OSError(f"Cannot write {path}: {cause.strerror}. Earlier checkpoints are intact.") from error
    found = checkpoint_paths(run_folder).items()
    paths = {other: path for other, path in found if path == checkpoint_path(run_folder, other)}  # not copies
    before = max((other for other in paths if other < step), default=step)
    for other in paths.keys() - {step, before}:
        with suppress(PermissionError):  # Windows keeps a file that is open; the next save tries again
            paths[other].unlink()
    return path


def load_checkpoint(path: Path, build: Callable[[Checkpoint], T], field_only: bool = False) -> T:
    """Reads one file and hands it to `build`, whose complaints about the content also count as damage."""
    try:
        state = _read(path, field_only)
        if state["format"] != FORMAT:
            raise ValueError("another program wrote it")
        if state["version"] <= VERSION:
            return build(Checkpoint.from_state(migrated(state)))
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # a damaged archive or pickle can raise nearly anything
        if is_out_of_memory(error):
            raise
        reason = f"no entry {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise Damaged(f"{path} is damaged or not a recon checkpoint ({reason:.300}).") from None
    raise InputError(
        f"{path} has format version {state['version']}; this recon reads {VERSION}. Upgrade recon."
    )


def load_newest(run_folder: Path, build: Callable[[Checkpoint], T], field_only: bool = False) -> T:
    """Loads the newest checkpoint that is not damaged."""
    failures: list[str] = []
    for path in checkpoint_paths(run_folder).values():
        try:
            result = load_checkpoint(path, build, field_only)
        except Damaged as error:
            failures.append(str(error))
            continue
        for failure in failures:
            log.warning("%s Using %s instead.", failure, path.name)
        return result
    if failures:
        raise InputError(" ".join([*failures, "Restore a copy, or train again in another folder."]))
    raise InputError(f"{run_folder} has no checkpoints. Give the output folder of `recon train`.")


def _read(path: Path, field_only: bool) -> State:
    """With `field_only`, the file is mapped, so that the rest of the learner never takes memory."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
            raise ValueError("it declares more data than it holds")
        if archive.testzip() is not None:  # torch.load ignores the checksums
            raise ValueError("a checksum is wrong")
    try:
        with warnings.catch_warnings(action="ignore"):
            is_mapped = field_only and str(path).isprintable()  # torch maps only names that are UTF-8
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=is_mapped)
    except UnpicklingError:
        raise ValueError("it holds more than tensors and numbers") from None
    if field_only and state["format"] == FORMAT and state["version"] == VERSION:
        state["learner"] = {"field": state["learner"]["field"]}
    storages = set()
    for holder, key in _tensors(state):
        tensor = holder[key]
        if tensor.layout != torch.strided or not tensor.is_cpu or tensor.is_quantized or tensor.is_nested:
            raise ValueError(f"{key} is not a plain tensor")
        storage = tensor.untyped_storage()
        if tensor.nbytes > storage.nbytes():
            raise ValueError(f"{key} declares more data than it holds")
        if not _finite(tensor):
            raise ValueError(f"{key} holds NaN or infinity")
        # Writing to a tensor must not change another that was checked, and none may keep the file open.
        if field_only or storage.data_ptr() in storages:
            holder[key] = tensor.clone()
        storages.add(storage.data_ptr())
    return state


def _tensors(state: State) -> Iterator[tuple[Any, Any]]:
    """Yields the container and key of every tensor. Ends on cycles too."""
    pending: list[Any] = [state]
    budget = MAX_VALUES
    while pending:
        holder = pending.pop()
        budget -= len(holder)
        if budget < 0:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            if isinstance(holder[key], Tensor):
                yield holder, key
            elif isinstance(holder[key], dict | list | tuple):
                pending.append(holder[key])


def _finite(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return True
    return bool(torch.stack(tensor.detach().aminmax()).isfinite().all())  # one pass, and no mask to allocate
