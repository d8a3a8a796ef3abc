"""The capture's cameras in one tab: click one to look from it, and compare the render with its photo."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from recon.data.camera import Camera
from recon.data.scene import Scene, View
from recon.errors import InputError
from recon.export.asset import pivot
from recon.export.baking import Photos
from recon.export.pictures import to_bytes
from recon.training.metrics import evaluate
from recon.viewer.markup import ACCENT, paragraph
from recon.viewer.visitor import Visitor

TRAINING, TEST = "training", "test"
COLORS = {TRAINING: ACCENT, TEST: (30, 120, 220)}
MOST_DRAWN = 300
DEPTH = 0.04  # of a camera's pyramid
SLACK = 0.02  # how far a click may miss a pyramid, as a share of the window's shorter side
EDGES = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)]
MARGIN = (24, 24, 28)
HINTS = {True: "Click a camera to see its photo.", False: "No camera is in view. Next goes to one."}


class PhotoSet:
    """The photos are looked for when the first is wanted."""

    def __init__(
        self, train: Mapping[str, Camera], test: Mapping[str, Camera], load: Callable[[], Scene | None]
    ) -> None:
        self._load = load
        self.entries = [(TRAINING, *item) for item in train.items()] + [
            (TEST, *item) for item in test.items()
        ]
        self.drawn = range(0, len(self.entries), max(1, math.ceil(len(self.entries) / MOST_DRAWN)))
        self.pyramids = np.array([pyramid(self.entries[number][2]) for number in self.drawn])

    @cached_property
    def views(self) -> dict[tuple[str, str], View]:
        scene = self._load()
        splits = {TRAINING: scene.train, TEST: scene.test} if scene else {}
        return {(split, view.name): view for split, views in splits.items() for view in views}

    def for_texture(self) -> Photos:
        return {name: view.photo for (split, name), view in self.views.items() if split == TRAINING}


class PhotoPanel:
    def __init__(
        self, visitor: Visitor, photo_set: PhotoSet, depth_at: Callable[[float, float], float]
    ) -> None:
        """`depth_at` gives the field's depth at shares of the window's width and height."""
        self._visitor, self._photo_set, self._depth_at = visitor, photo_set, depth_at
        self._number: int | None = None
        self._pictures: tuple[np.ndarray, np.ndarray] | None = None  # the photo and its render
        gui, scene = visitor.client.gui, visitor.client.scene
        self._cameras = gui.add_checkbox("Cameras", bool(photo_set.entries), visible=bool(photo_set.entries))
        self._hint, self._caption = gui.add_html(""), gui.add_html("")
        self._wipe = gui.add_slider("Photo %", 0, 100, 1, 50, visible=False)
        self._steps = gui.add_button_group("Go to", ["Previous", "Next"], visible=bool(photo_set.entries))
        self._steps.on_click(visitor.later(self._step))
        self._lines = None
        if photo_set.entries:
            colors = np.array([COLORS[photo_set.entries[number][0]] for number in photo_set.drawn], np.uint8)
            self._lines = scene.add_line_segments(
                "/cameras",
                photo_set.pyramids[:, EDGES].reshape(-1, 2, 3),
                colors.repeat(2 * len(EDGES), axis=0).reshape(-1, 2, 3),
                thickness=1.5,
                thickness_units="screen",
            )

    @property
    def shows_cameras(self) -> bool:
        return self._lines is not None and self._lines.visible

    def follow(self, eye: Camera, stands_back: bool) -> Hashable:
        """Brings the controls up to date, and gives what of them the picture depends on.

        While it `stands_back` for another panel, it shows neither cameras nor a photo.
        """
        is_there = self._is_at_the_camera(eye) and not stands_back
        if self._lines is not None:
            self._lines.visible = self._cameras.value and not (is_there or stands_back)
        self._wipe.visible = is_there and self._pictures is not None
        return self.shows_cameras, self._wipe.visible and (self._number, self._wipe.value)

    def show_hint(self, eye: Camera) -> None:
        """After a frame, whose depths say which cameras are hidden."""
        if not self.shows_cameras:
            self._hint.content = ""
            return
        pixels, depths = self._seen_from(eye)
        shares = pixels / [eye.width, eye.height]
        framed = ((shares > 0) & (shares < 1)).all(2) & (depths > DEPTH)[:, None]
        in_view = any(depths[n] < self._depth_at(*shares[n, corner]) for n, corner in np.argwhere(framed))
        self._hint.content = paragraph(HINTS[in_view])

    def comparison(self, eye: Camera, stale: bool) -> np.ndarray | None:
        """The photo to the left of the wipe and the render to its right, while the eye is at their camera."""
        if stale and self._wipe.visible:
            self._score()
        if not self._wipe.visible or self._pictures is None:
            return None
        photo, render = self._pictures
        edge = round(photo.shape[1] * self._wipe.value / 100)
        both = np.hstack([photo[:, :edge], render[:, edge:]])
        if 0 < edge < photo.shape[1]:
            both[:, edge] = 255
        return np.asarray(ImageOps.pad(Image.fromarray(both), (eye.width, eye.height), color=MARGIN))

    def _is_at_the_camera(self, eye: Camera) -> bool:
        if self._number is None:
            return False
        pose = self._photo_set.entries[self._number][2].world_from_camera
        return np.allclose(eye.world_from_camera[:3, 2:], pose[:3, 2:], rtol=0, atol=2e-3)

    def _seen_from(self, eye: Camera) -> tuple[np.ndarray, np.ndarray]:
        """The pyramids' pixels (N, 5, 2), and their least depths (N,)."""
        pose = eye.camera_from_world
        local = self._photo_set.pyramids @ pose[:3, :3].T + pose[:3, 3]
        return local[..., :2] / local[..., 2:].clip(1e-6) * eye.fx + [eye.cx, eye.cy], local[..., 2].min(1)

    def takes(self, event: Any) -> bool:
        """Goes to the camera whose middle is nearest in the picture, if the click is on or near any."""
        if not self.shows_cameras or (eye := self._visitor.camera()) is None:
            return False
        pixels, depths = self._seen_from(eye)
        click, slack = (
            np.multiply(event.screen_pos, [eye.width, eye.height]),
            SLACK * min(eye.width, eye.height),
        )
        hit = ((pixels.min(1) - slack < click) & (click < pixels.max(1) + slack)).all(1)
        hit &= (depths > DEPTH) & (depths < self._depth_at(*event.screen_pos))
        if hit.any():
            distances = np.where(hit, np.linalg.norm(pixels.mean(1) - click, axis=1), np.inf)
            self._go_to(self._photo_set.drawn[distances.argmin()])
        return bool(hit.any())

    def _step(self, event: Any) -> None:
        step = 1 if self._steps.value == "Next" else -1
        number = min(step, 0) if self._number is None else self._number + step
        self._go_to(number % len(self._photo_set.entries))

    def _go_to(self, number: int) -> None:
        self._number = number
        camera = self._photo_set.entries[number][2]
        self._visitor.look(camera.position, pivot(camera))
        self._score()

    def _score(self) -> None:
        assert self._number is not None
        (split, name, _), asset = self._photo_set.entries[self._number], self._visitor.asset
        self._pictures, detail = None, "The photo was not found. --scene says where the capture is."
        try:
            if view := self._photo_set.views.get((split, name)):
                (result,) = evaluate(asset.field, [view], asset.background)
                self._pictures = to_bytes(result.target), to_bytes(result.rendering.color)
                detail = f"PSNR {result.psnr:.2f} dB, SSIM {result.ssim:.3f}"
        except InputError as error:
            detail = str(error)
        self._caption.content = paragraph(f"A {split} photo", detail, heading=name)


def pyramid(camera: Camera) -> np.ndarray:
    """(5, 3): the apex, and the corners in turn."""
    x, y = min(camera.width / 2 / camera.fx, 1), min(camera.height / 2 / camera.fy, 1)
    local = DEPTH * np.array([(0, 0, 0), (-x, -y, 1), (x, -y, 1), (x, y, 1), (-x, y, 1)])
    return local @ camera.world_from_camera[:3, :3].T + camera.position
