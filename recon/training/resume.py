"""Finding the checkpoint that a run continues from, and making sure that it is the same run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from recon.data.camera import Camera
from recon.data.scene import Scene
from recon.errors import InputError
from recon.field.protocol import Job, Learner
from recon.points.strategy import Strategy
from recon.training.checkpoint import Checkpoint, checkpoint_path, checkpoint_paths, load_newest
from recon.training.clock import Position, Schedule
from recon.training.folder import ELSEWHERE
from recon.training.models import make_learner
from recon.training.out_of_memory import is_out_of_memory
from recon.training.settings import LENGTHS, Settings, dotted
from recon.training.thumbnails import differ

MAY_CHANGE = (
    *LENGTHS,
    "output",
    "scene.cache_mb",
    *(f"scene.{name}" for name in ("mask_meaning", "mask_color", "alpha_meaning")),  # thumbnails check these
    "train.device",
    "train.batches_per_step",
    "train.checkpoint_seconds",
)
# Older checkpoints hold these where a scene file leaves the choice to recon.
FORMER_DEFAULTS = {"test_every": (None, 8), "mask_meaning": ("auto", "ignore")}
CHANGED_DEFAULTS = {"points": "antialiased", "voxel": "shading"}

log = logging.getLogger(__name__)


def find_checkpoint(settings: Settings) -> Checkpoint | None:
    """The newest sound checkpoint of the run folder, ready to continue under `settings`."""
    if not checkpoint_paths(settings.folder):
        log.info("%s has no checkpoint yet, so training starts from the beginning.", settings.folder)
        return None
    saved = load_newest(settings.folder, lambda checkpoint: checkpoint)
    before, now = dotted(saved.settings), dotted(as_begun(settings, saved))
    unused = "points." if settings.model == "voxel" else "voxel."
    changed = [key for key in now if now[key] != before[key] and not key.startswith(unused)]
    paths = [f"scene.{name}" for name, value in settings.scene if isinstance(value, Path)]
    may_change = [*MAY_CHANGE, *(key for key in paths if before[key] is not None)]
    if fixed := [key for key in changed if key not in may_change]:
        differences = "; ".join(f"{key} was {before[key]} and is now {now[key]}" for key in fixed)
        raise InputError(
            f"The run in {settings.folder} has other settings: {differences}. Resume with "
            f"--config {settings.folder / 'config.yaml'}, or {ELSEWHERE}"
        )
    return saved


def as_begun(settings: Settings, saved: Checkpoint) -> Settings:
    """A run keeps the defaults that it began with, and its length unless it is given another."""
    own, name = getattr(settings, settings.model), CHANGED_DEFAULTS[settings.model]
    if name not in own.model_fields_set:
        own = own.model_copy(update={name: getattr(getattr(saved.settings, settings.model), name)})
        settings = settings.model_copy(update={settings.model: own})
    kept = {
        name: values[1]
        for name, values in FORMER_DEFAULTS.items()
        if (getattr(settings.scene, name), getattr(saved.settings.scene, name)) == values
    }
    train, before = settings.train, saved.settings.train
    if not (train.steps or train.max_minutes) and train.length in (None, before.length):
        train = train.model_copy(update=before.model_dump(include={"length", "steps", "max_minutes"}))
    return settings.model_copy(update={"scene": settings.scene.model_copy(update=kept), "train": train})


def resumed_position(saved: Checkpoint, schedule: Schedule) -> Position:
    """In a run of another length, progress becomes the share of that which is done."""
    if (schedule.steps, schedule.seconds) == (saved.settings.train.steps, saved.settings.train.seconds):
        return saved.position
    return replace(saved.position, progress=schedule.progress(replace(saved.position, progress=0.0)))


def check_same_scene(saved: Checkpoint, scene: Scene) -> None:
    """The photos may have moved, but views and poses must be those that the field was fitted to."""
    cameras = {view.name: view.camera for view in scene.train}
    odd = cameras.keys() ^ saved.train_cameras.keys() or {
        name for name, camera in cameras.items() if not _close(camera, saved.train_cameras[name])
    }
    if odd:
        raise InputError(
            f"The scene has changed: {len(odd)} training views differ from the run's, such as {min(odd)}. "
            f"Point scene.path at the original, or {ELSEWHERE}"
        )


def check_same_photos(saved: Checkpoint, scene: Scene, thumbnails: Tensor) -> None:
    if saved.thumbnails is None:
        return
    before = dict(zip(saved.train_cameras, saved.thumbnails, strict=True))
    pairs = zip(scene.train, thumbnails, strict=True)
    if odd := [view.name for view, now in pairs if differ(now, before[view.name])]:
        raise InputError(
            f"The scene has changed: {len(odd)} training photos or their masks differ from the run's, "
            f"such as {min(odd)}. Put the originals back, or {ELSEWHERE}"
        )


def restore_learner(
    settings: Settings, job: Job, saved: Checkpoint, strategy: Strategy[Any] | None = None
) -> Learner:
    path = checkpoint_path(settings.folder, saved.position.step)
    try:
        return make_learner(settings, job, saved.learner, strategy)
    except InputError as error:
        raise InputError(f"Cannot continue from {path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"Cannot continue from {path} ({error!r:.300}). Remove it to use the one before."
        ) from None


def _close(first: Camera, second: Camera) -> bool:
    """Equal but for the rounding of another machine."""
    return np.allclose(first.intrinsics[:-1], second.intrinsics[:-1]) and np.allclose(
        first.world_from_camera, second.world_from_camera, atol=1e-6
    )
