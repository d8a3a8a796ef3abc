"""The suite's cases, and one training run that is scored on validation views.

Validation views come out of the training set, and the test views are dropped unread. recon is imported only
inside functions, so that a worker can take it from another checkout.
"""

import io
import os
import tempfile
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

if TYPE_CHECKING:
    from recon import Scene, SceneSettings

MOST_VALIDATION_VIEWS = 12


@dataclass(frozen=True)
class Case:
    kind: str
    small: int  # `scene.downscale` for photos of about 200 pixels a side


CASES = {  # by folder in RECON_SCENES
    "lego": Case("object with alpha", 4),
    "bonsai": Case("indoor 360°", 4),
    "garden": Case("outdoor 360°", 3),
    "horns": Case("forward-facing", 2),
    "fern": Case("forward-facing, 20 photos", 4),
    "fox": Case("distorted video", 8),
    "lund_door": Case("12 photos", 8),
    "kitchen": Case("RGB-D", 3),
}


@dataclass(frozen=True)
class Score:
    psnr: float
    ssim: float
    steps: int
    seconds: float
    primitives: int


def scene_settings(case: str, small: bool) -> dict[str, Any]:
    downscale = CASES[case].small if small else None
    return {"scene.path": Path(os.environ["RECON_SCENES"], case), "scene.downscale": downscale}


def validation_numbers(views: int) -> range:
    """About every 8th, and at least two. None is at an end of the capture, where it could only be guessed."""
    count = min(max(views // 8, 2), MOST_VALIDATION_VIEWS)
    stride = views // count
    return range(stride // 2, count * stride, stride)


@lru_cache(maxsize=1)
def validation_scene(settings: "SceneSettings") -> "Scene":
    """The scene with validation views in the place of its test views."""
    from recon import load_scene

    whole = load_scene(settings.model_copy(update={"max_train_views": None}))
    held_out = [whole.train[number] for number in validation_numbers(len(whole.train))]
    if settings.max_train_views is None:
        return replace(whole, train=[view for view in whole.train if view not in held_out], test=held_out)
    few = load_scene(settings)  # in a frame of its own
    trained = {view.name for view in few.train}
    moved = [
        replace(view, camera=few.transform.to_normalised(whole.transform.to_input(view.camera)))
        for view in held_out
        if view.name not in trained
    ]
    return replace(few, test=moved)


def train_and_score(
    overrides: dict[str, Any], test_views: bool = False, first_steps: int | None = None
) -> Score:
    """What `recon train` does with these settings, but for the views that it scores, unless `test_views`.

    With `first_steps`, it finishes a run of that length and then resumes it.
    """
    from recon import load_scene, load_settings, train

    def load(settings: "SceneSettings", *stored_frame: object) -> "Scene":
        return load_scene(settings) if test_views else validation_scene(settings)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("recon.training.loop.load_scene", load),
        redirect_stderr(io.StringIO()),  # the progress bar
    ):
        overrides = overrides | {"output": folder}
        if first_steps:
            train(load_settings(None, overrides | {"train.steps": first_steps}))
        metrics = train(load_settings(None, overrides), resume=bool(first_steps)).metrics
    assert metrics is not None
    return Score(*(metrics[key] for key in ("psnr", "ssim", "steps", "train_seconds", "primitives")))
