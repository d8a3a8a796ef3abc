"""A camera path that one tab collects, draws and previews, and downloads for `recon render`."""

import time
from typing import Any

import numpy as np

from recon.data.camera import Camera
from recon.export.nerfstudio import camera_path_json
from recon.export.paths import Framing, Tour
from recon.viewer.markup import paragraph
from recon.viewer.memory import Key, RouteState
from recon.viewer.photos import EDGES, pyramid
from recon.viewer.visitor import Visitor

FPS, LONG_SIDE, MOST_SECONDS = 30, 1280, 600
FEWEST_PREVIEW_FRAMES = 12  # where frames are slow, a preview takes longer rather than skip most of the path
FILE_NAME = "camera_path.json"
COLOR = (20, 170, 120)
KEY_FRAMING = Framing(4, 3, 40)


class RoutePanel:
    def __init__(self, visitor: Visitor) -> None:
        self._visitor, gui = visitor, visitor.client.gui
        self._keys: tuple[Key, ...] = ()
        self._tour: Tour | None = None
        self._lines: Any = None
        self._played: tuple[float, float] | None = None  # the share of the path that is previewed, and when
        with gui.add_folder("Camera path", expand_by_default=False):
            gui.add_button("Add this view").on_click(visitor.later(self._add))
            self._undo = gui.add_button("Remove the last", disabled=True)
            self._seconds = gui.add_number("Seconds", 6, min=1, max=MOST_SECONDS)
            self._preview = gui.add_checkbox("Preview", False, disabled=True)
            self._save = gui.add_button("Save the path", disabled=True)
            self._note = gui.add_html("")
        self._undo.on_click(visitor.later(lambda _: self._set_keys(self._keys[:-1])))
        self._save.on_click(visitor.once(self._download))

    def state(self) -> RouteState:
        return RouteState(self._keys, float(np.clip(self._seconds.value, 1, MOST_SECONDS)))

    def restore(self, state: RouteState) -> None:
        self._seconds.value = round(state.seconds)
        self._set_keys(state.keys)

    def previewed(self, eye: Camera) -> Camera | None:
        """During a preview, the camera to draw from in the eye's place."""
        now = time.monotonic()
        share, then = self._played or (0.0, now)
        is_playing = self._preview.value and self._tour is not None and share < 1
        if is_playing != (self._played is not None):  # lines are drawn from the eye, so they would not fit
            self._visitor.client.scene.set_global_visibility(not is_playing)
            self._preview.value = is_playing
        if not is_playing or self._tour is None:
            self._played = None
            return None
        share += min((now - then) / self.state().seconds, 1 / FEWEST_PREVIEW_FRAMES)
        self._played = share, now
        return self._tour.at(Framing.like([eye]), np.array([share]))[0]

    def _add(self, event: Any) -> None:
        """The path turns about the point that the tab's camera turns about."""
        if (eye := self._visitor.camera()) is None:
            return
        distance = np.linalg.norm(self._visitor.client.camera.look_at - eye.position)
        _, down, forward, position = eye.world_from_camera[:3].T
        key = Key(
            *(tuple(row) for row in np.round([position, position + distance * forward, -down], 7).tolist())
        )
        if key not in self._keys[-1:]:
            self._set_keys((*self._keys, key))

    def _set_keys(self, keys: tuple[Key, ...]) -> None:
        self._keys, self._tour = keys, None
        self._undo.disabled = self._save.disabled = self._preview.disabled = not keys
        self._note.content = paragraph(f"Views on the path: {len(keys)}")
        if self._lines is not None:
            self._lines.visible = False
        if not keys:
            return
        positions, targets, ups = np.array([(key.position, key.target, key.up) for key in keys]).swapaxes(
            0, 1
        )
        cameras = list(map(KEY_FRAMING.looking, positions, targets, ups))
        self._tour = Tour(cameras, np.linalg.norm(targets - positions, axis=1), self._visitor.asset.up)
        outline = self._tour.outline
        lines = [np.stack([outline[:-1], outline[1:]], 1), *(pyramid(c)[np.array(EDGES)] for c in cameras)]
        self._lines = self._visitor.client.scene.add_line_segments(
            "/path", np.concatenate(lines), COLOR, thickness=3, thickness_units="screen"
        )

    def _download(self, event: Any) -> None:
        """With the window's shape and field of view."""
        if self._tour is None or (eye := self._visitor.camera()) is None:
            return
        halves = np.array([eye.width, eye.height]) * LONG_SIDE / 2 / max(eye.width, eye.height)
        framing = Framing.like([eye]).sized(*(2 * max(1, round(half)) for half in halves))
        cameras = self._tour.cameras(framing, round(FPS * self.state().seconds))
        content = camera_path_json(list(map(self._visitor.asset.transform.to_input, cameras)), FPS).encode()
        self._visitor.client.send_file_download(FILE_NAME, content, save_immediately=True)
        self._note.content = paragraph(f"Give it to recon render as --path {FILE_NAME}")
