"""A trained run, as it is handed to evaluation, rendering and export."""

import json
from dataclasses import dataclass, replace
from dataclasses import field as defaulted
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recon.calibration.corrections import Corrections
from recon.data import load_scene
from recon.data.camera import Camera
from recon.data.scene import Scene, Similarity
from recon.data.splats import is_splat_file
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.ground import Ground
from recon.field.protocol import Color, Field
from recon.training.checkpoint import Checkpoint, load_checkpoint, load_newest
from recon.training.devices import pick_device
from recon.training.exporting import ExportOptions, export, find_photos
from recon.training.folder import moved_along
from recon.training.models import field_class
from recon.training.settings import Settings


@dataclass(frozen=True, repr=False)
class Run:
    """A field and the cameras that it was trained with, all in the scene's normalised frame."""

    settings: Settings
    field: Field
    transform: Similarity  # from the input's coordinates to the normalised frame
    up: np.ndarray  # a unit vector
    train_cameras: dict[str, Camera]
    test_cameras: dict[str, Camera]
    step: int
    folder: Path
    corrections: Corrections = defaulted(default_factory=Corrections)  # the cameras above have had theirs
    given_cameras: dict[str, Camera] = defaulted(default_factory=dict)  # of both splits, before corrections

    @classmethod
    def of(cls, checkpoint: Checkpoint, field: Field, folder: Path) -> "Run":
        corrections, ground = checkpoint.corrections, _ground_of(checkpoint.corrections)
        frame = checkpoint.transform, ground.normal if ground else checkpoint.up
        cameras = corrections.cameras(checkpoint.train_cameras, checkpoint.test_cameras)
        given, step = checkpoint.test_cameras | checkpoint.train_cameras, checkpoint.position.step
        return cls(checkpoint.settings, field, *frame, *cameras, step, folder, corrections, given)

    @property
    def background(self) -> Color:
        return self.settings.scene.background_color

    @property
    def metrics(self) -> dict[str, Any] | None:
        """The content of metrics.json, which only a completed run has."""
        path = self.folder / "metrics.json"
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None

    def scene(self) -> Scene:
        """Loads the photos, from where they were or have moved with the run, and corrects them as it did."""
        return self.corrected(load_scene(self.settings.scene, self.transform, self.given_cameras))

    def corrected(self, scene: Scene) -> Scene:
        """With the run's corrections, if it is the capture that they were made for, at any size."""
        corrected, trained = self.corrections.applied(scene), self.train_cameras
        is_same = all(
            np.allclose(view.camera.world_from_camera, trained[view.name].world_from_camera, atol=1e-5)
            for view in corrected.train
            if view.name in trained
        )
        return corrected if is_same else scene

    def asset(self) -> Asset:
        """As export and the viewer take it."""
        return Asset(
            title=self.folder.resolve().name,
            field=self.field,
            transform=self.transform,
            up=self.up,
            ground=_ground_of(self.corrections),
            background=self.background,
            cameras=self.train_cameras,
            trained_steps=self.step,
        )

    def export(
        self,
        path: str | Path,
        *,
        scene: str | Path | None = None,
        up: str | None = None,
        background: str | None = None,
        **options: Any,
    ) -> list[Path]:
        """What `recon export` does, with its flags as keywords. Returns the files that it wrote.

        `--as` is `kind`, and a flag such as `--no-texture` is `texture=False`.
        """
        settings = self.settings.scene.model_copy(update={"path": Path(scene).expanduser()} if scene else {})

        def photos() -> Scene | None:
            found = find_photos(settings, self.transform, trained=self.given_cameras)
            return found and self.corrected(found)

        asset = self.asset().shown_with(up, background)
        return export(asset, Path(path).expanduser(), ExportOptions.of(options), photos)[0]

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.settings.model}, step {self.step}>"


def load_run(path: str | Path, device: str | torch.device = "auto") -> Run:
    """Opens one checkpoint file, or the newest sound one of a run folder. It needs no photos."""
    path, target = Path(path).expanduser(), pick_device(device)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the output folder of `recon train`, or a checkpoint.")
    if is_splat_file(path):
        raise InputError(f"{path} is a splat file, and not a run. Open it with recon.load_splats.")
    folder = path if path.is_dir() else path.parent
    if folder.name == "checkpoints" and not (folder / "checkpoints").is_dir():
        folder = folder.parent

    def build(checkpoint: Checkpoint) -> Run:
        field = field_class(checkpoint.settings.model).from_state(checkpoint.learner["field"], target)
        if (folder / "checkpoints").is_dir():
            checkpoint = replace(checkpoint, settings=_moved_to(folder.resolve(), checkpoint.settings))
        return Run.of(checkpoint, field, folder)

    if path.is_dir():
        return load_newest(folder, build, field_only=True)
    return load_checkpoint(path, build, field_only=True)


def _ground_of(corrections: Corrections) -> Ground | None:
    """Under `scene.subject` the field no longer shows it."""
    support = corrections.cutouts.support if corrections.cutouts else None
    return None if support is None else Ground(support[:3].numpy(), float(support[3]))


def _moved_to(folder: Path, settings: Settings) -> Settings:
    scene = settings.scene.model_copy(update=moved_along(dict(settings.scene), settings.folder, folder))
    return settings.model_copy(update={"output": folder, "scene": scene})
