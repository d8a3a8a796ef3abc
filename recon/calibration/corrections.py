"""What a survey found, and the scene as it looks with that put right."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from recon.calibration.depth_camera import moved_map
from recon.calibration.neighbours import carried_rows
from recon.calibration.optics import COLUMNS, corrected_camera, developed, has_tone, undeveloped
from recon.data.camera import Camera
from recon.data.scene import Photo, PhotoCache, Scene, View
from recon.errors import InputError
from recon.field.protocol import Color, Rendering, State
from recon.learning.stored import stored_tensor
from recon.subject.cutouts import Cutouts


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrectedView(View):
    """Its `photo` is the one to train on. Scores compare the `given` one with a render developed by `row`."""

    row: np.ndarray
    given: Callable[[], Photo] = field(repr=False)


def scored_photo(view: View) -> Photo:
    """With every pixel that the user did not mask, whatever the survey left out."""
    return view.given() if isinstance(view, CorrectedView) else view.photo()


def as_photographed(rendering: Rendering, view: View, background: Color) -> Rendering:
    """With the view's vignette and exposure. Those of a test view are predicted from the training photos."""
    if not (isinstance(view, CorrectedView) and has_tone(view.row)):
        return rendering
    alpha = rendering.alpha[..., None]
    own = (rendering.color - (1 - alpha) * alpha.new_tensor(background)) / alpha.clamp(min=1e-3)
    own = own.clamp(0, 1)
    change = developed(own.permute(2, 0, 1), view.row).permute(1, 2, 0) - own
    return replace(rendering, color=torch.addcmul(rendering.color, alpha, change))


@dataclass(frozen=True, eq=False)
class Corrections:
    """By the training views' names. Empty where nothing was wrong."""

    rows: dict[str, np.ndarray] = field(default_factory=dict)  # of all, or of none
    outliers: dict[str, Tensor] = field(default_factory=dict)  # small (h, w) masks
    depth_is_apart: bool = False  # the depth maps belong to the cameras as they were given
    cutouts: Cutouts | None = None  # under `scene.subject`

    def row(self, name: str) -> np.ndarray:
        return self.rows.get(name, np.zeros(COLUMNS))

    def cameras(
        self, train: dict[str, Camera], test: dict[str, Camera]
    ) -> tuple[dict[str, Camera], dict[str, Camera]]:
        if not self.rows:
            return train, test
        carried = dict(zip(test, self._carried(train, list(test.values())), strict=True))
        return (
            {name: corrected_camera(camera, self.row(name)) for name, camera in train.items()},
            {name: corrected_camera(camera, carried[name]) for name, camera in test.items()},
        )

    def applied(self, scene: Scene) -> Scene:
        scene = self.cutouts.applied(scene) if self.cutouts else scene
        if not (self.rows or self.outliers):
            return scene
        cache = PhotoCache(scene.cache_bytes)
        train: list[View] = [
            _with_photo(self._moved(view, self.row(view.name), cache), self.outliers.get(view.name), cache)
            for view in scene.train
        ]
        rows = self._carried({view.name: view.camera for view in scene.train}, [v.camera for v in scene.test])
        test: list[View] = [self._moved(view, row, cache) for view, row in zip(scene.test, rows, strict=True)]
        return replace(scene, train=train, test=test)

    def _moved(self, view: View, row: np.ndarray, cache: PhotoCache) -> CorrectedView:
        camera, depth = corrected_camera(view.camera, row), view.depth
        if (read := depth) is not None and self.depth_is_apart:
            depth = partial(cache.get, (view, "depth"), lambda: moved_map(read(), view.camera, camera))
        own: dict[str, Any] = {"row": row, "given": view.photo}
        return CorrectedView(**vars(replace(view, camera=camera, depth=depth, original=None)) | own)

    def _carried(self, train: dict[str, Camera], others: list[Camera]) -> np.ndarray:
        known = [name for name in train if name in self.rows]
        if not (known and others):
            return np.zeros((len(others), COLUMNS))
        return carried_rows(np.stack([self.rows[name] for name in known]), [train[n] for n in known], others)

    def to_state(self) -> State:
        rows = {name: torch.from_numpy(row.copy()) for name, row in self.rows.items()}
        state = {"rows": rows, "outliers": self.outliers, "depth_is_apart": self.depth_is_apart}
        return state | ({"cutouts": self.cutouts.to_state()} if self.cutouts else {})

    @classmethod
    def from_state(cls, state: State, names: Set[str]) -> Self:
        rows, masks, host = state["rows"], state["outliers"], torch.device("cpu")
        found = cls(
            {
                name: stored_tensor(rows, name, (COLUMNS,), host, torch.float64).numpy()
                for name in names
                if rows
            },
            {name: stored_tensor(masks, name, (None, None), host, torch.bool) for name in masks},
            state.get("depth_is_apart") is True,
            Cutouts.from_state(state["cutouts"]) if "cutouts" in state else None,
        )
        if not all((np.abs(row) < 10).all() for row in found.rows.values()):
            raise InputError("the stored corrections are out of range")
        return found


def _with_photo(view: CorrectedView, outliers: Tensor | None, cache: PhotoCache) -> CorrectedView:
    if outliers is None and not has_tone(view.row):
        return view
    return replace(view, photo=partial(cache.get, view, lambda: _corrected(view.photo(), view.row, outliers)))


def _corrected(photo: Photo, row: np.ndarray, outliers: Tensor | None) -> Photo:
    pixels, ignore = photo.pixels, photo.ignore
    if has_tone(row):
        color, pixels = undeveloped(pixels[..., :3].permute(2, 0, 1).contiguous() / 255, row), pixels.clone()
        pixels[..., :3] = (255 * color).round_().clamp_(0, 255).permute(1, 2, 0)
    if outliers is not None:
        left_out = interpolate(outliers[None, None].float(), pixels.shape[:2], mode="bilinear")[0, 0] > 0.3
        ignore = left_out if ignore is None else ignore | left_out
    return Photo(pixels, ignore)
