"""A camera path that one tab collects, and downloads for `recon render`."""

from typing import Any

import numpy as np

from recon.data.camera import Camera
from recon.export.nerfstudio import camera_path_json
from recon.export.paths import Framing, Tour
from recon.viewer.markup import paragraph
from recon.viewer.visitor import Visitor

FPS, LONG_SIDE, MOST_SECONDS = 30, 1280, 600
FILE_NAME = "camera_path.json"


class RoutePanel:
    def __init__(self, visitor: Visitor) -> None:
        self._visitor, gui = visitor, visitor.client.gui
        self._keys: list[Camera] = []
        with gui.add_folder("Camera path", expand_by_default=False):
            gui.add_button("Add this view").on_click(visitor.later(self._add))
            self._undo = gui.add_button("Remove the last", disabled=True)
            self._seconds = gui.add_number("Seconds", 6, min=1, max=MOST_SECONDS)
            self._save = gui.add_button("Save the path", disabled=True)
            self._note = gui.add_html("")
        self._undo.on_click(visitor.later(lambda _: self._set_keys(self._keys[:-1])))
        self._save.on_click(visitor.later(self._download))

    def _add(self, event: Any) -> None:
        if camera := self._visitor.camera():
            self._set_keys([*self._keys, camera])

    def _set_keys(self, keys: list[Camera]) -> None:
        self._keys = keys
        self._undo.disabled = self._save.disabled = not keys
        self._note.content = paragraph(f"Views on the path: {len(keys)}")

    def _download(self, event: Any) -> None:
        """With the shape and field of view that the window had at the first view."""
        if not self._keys:
            return
        first = self._keys[0]
        halves = np.array([first.width, first.height]) * LONG_SIDE / 2 / max(first.width, first.height)
        framing = Framing.like([first]).sized(*(2 * max(1, round(half)) for half in halves))
        frames = round(FPS * np.clip(self._seconds.value, 1, MOST_SECONDS))
        cameras = map(self._visitor.asset.transform.to_input, Tour(self._keys).cameras(framing, frames))
        content = camera_path_json(list(cameras), FPS).encode()
        self._visitor.client.send_file_download(FILE_NAME, content, save_immediately=True)
        self._note.content = paragraph(f"Give it to recon render as --path {FILE_NAME}")
