"""The suite's cases, and one training run that is scored on validation views.

Validation views come out of the training set, and the test views are dropped unread. recon is imported only
inside functions, so that a worker can take it from another checkout.
"""

import argparse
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
    from recon import Run, Scene, SceneSettings

MOST_VALIDATION_VIEWS = 12
SHEET_COLUMNS, SHEET_ROWS, SHEET_FRAME_WIDTH = 4, 2, 400


@dataclass(frozen=True)
class Case:
    kind: str
    small: int  # `scene.downscale` for photos of 200 to 300 pixels a side


BENCHMARK = {  # by folder in RECON_SCENES
    "lego": Case("object with alpha", 4),
    "bonsai": Case("indoor 360°", 4),
    "garden": Case("outdoor 360°", 3),
    "horns": Case("forward-facing", 2),
    "fern": Case("forward-facing, 20 photos", 4),
    "fox": Case("distorted video", 8),
    "lund_door": Case("12 photos", 8),
    "kitchen": Case("RGB-D", 3),
}
CASUAL = {  # Those without poses get them once; recon keeps them in its cache.
    "casual/room": Case("blank walls, wide lens", 3),
    "casual/beach": Case("drone, straight down", 3),
    "casual/street": Case("a walk, metres apart", 3),
    "casual/statue": Case("orbit under a white sky", 3),
    "casual/dog": Case("turntable", 2),
    "casual/bottle": Case("glossy, one side", 3),
    "casual/gallery": Case("3 frames indoors", 4),
    "casual/village": Case("3 frames outdoors", 4),
}
CASES = BENCHMARK | CASUAL
LISTS = {"benchmark": BENCHMARK, "casual": CASUAL}


@dataclass(frozen=True)
class Score:
    psnr: float
    psnr_aligned: float
    ssim: float
    steps: int
    seconds: float
    primitives: int


def add_cases_option(parser: argparse.ArgumentParser, flag: str) -> None:
    parser.add_argument(flag, nargs="+", choices=[*LISTS, *CASES], default=list(LISTS), metavar="LIST|SCENE")


def cases_named(names: list[str]) -> list[str]:
    return [case for name in names for case in LISTS.get(name, [name])]


def scene_settings(case: str, small: bool) -> dict[str, Any]:
    downscale = CASES[case].small if small else None
    return {"scene.path": Path(os.environ["RECON_SCENES"], case), "scene.downscale": downscale}


def validation_numbers(views: int) -> range:
    """About every 8th. None is at an end of the capture, where it could only be guessed."""
    count = min(max(views // 8, 2), views // 3, MOST_VALIDATION_VIEWS)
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


def save_contact_sheet(run: "Run", path: Path) -> None:
    """Frames of a fly-through along the capture, which fall between its photos."""
    from recon.export.paths import Framing, Tour
    from recon.training.pictures import captioned_grid, to_image

    cameras, count = list(run.train_cameras.values()), SHEET_COLUMNS * SHEET_ROWS
    framing = Framing.like(cameras)
    framing = framing.sized(SHEET_FRAME_WIDTH, SHEET_FRAME_WIDTH * framing.height // framing.width)
    frames = Tour.of_capture(cameras, run.up).cameras(framing, 2 * count + 1)[1::2]
    panels = {
        f"{path.stem} {number}": to_image(run.field.render(camera, run.background).color)
        for number, camera in enumerate(frames, 1)
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    captioned_grid(panels, SHEET_COLUMNS).save(path)


def train_and_score(
    overrides: dict[str, Any],
    test_views: bool = False,
    first_steps: int | None = None,
    sheet: Path | None = None,
) -> Score:
    """What `recon train` does with these settings, but for the views that it scores, unless `test_views`.

    With `first_steps`, it finishes a run of that length and then resumes it. A capture that is too
    small to have test views is always scored on validation views.
    """
    from recon import load_scene, load_settings, train

    def load(settings: "SceneSettings", *stored_frame: object) -> "Scene":
        return scene if test_views and (scene := load_scene(settings)).test else validation_scene(settings)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("recon.training.loop.load_scene", load),
        redirect_stderr(io.StringIO()),  # the progress bar
    ):
        overrides = overrides | {"output": folder}
        if first_steps:
            train(load_settings(None, overrides | {"train.steps": first_steps}))
        run = train(load_settings(None, overrides), resume=bool(first_steps))
        metrics = run.metrics
    assert metrics is not None
    if sheet:
        save_contact_sheet(run, sheet)
    keys = "psnr", "psnr_aligned", "ssim", "steps", "train_seconds", "primitives"
    return Score(*(metrics[key] for key in keys))
