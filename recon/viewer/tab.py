"""One browser tab, with controls and frames of its own."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from recon.data.camera import Camera
from recon.export.asset import Asset
from recon.export.pictures import ColorScale, paint_normals, to_bytes
from recon.field.protocol import Field, Rendering
from recon.field.surface import Surface
from recon.viewer.crop import CropPanel
from recon.viewer.markup import legend, normals_legend, paragraph
from recon.viewer.memory import Memory, TabState
from recon.viewer.moving import MovePanel
from recon.viewer.pacing import Pacer
from recon.viewer.photos import PhotoPanel, PhotoSet
from recon.viewer.route import RoutePanel
from recon.viewer.subject import SubjectPanel
from recon.viewer.visitor import Visitor

COLOR, DEPTH, NORMALS, RATES = "Colour", "Depth", "Normals", "Learning rate"
NOWHERE = 150.0  # the depth of an empty pixel; viser holds up to 167


class Tab:
    def __init__(self, client: Any, asset: Asset, photo_set: PhotoSet, rates: bool) -> None:
        self._visitor = visitor = Visitor(client, asset)
        self._pacer = Pacer()
        self._slope = asset.framing().short_side_slope
        self._depth = np.full((1, 1), NOWHERE)
        self._stale = False  # the field has changed since the last frame
        self._mode = client.gui.add_dropdown("Show", [COLOR, DEPTH, NORMALS, *([RATES] if rates else [])])
        self._legend = client.gui.add_html("")
        self._moves = MovePanel(visitor)
        self._photos = PhotoPanel(visitor, photo_set, self._depth_at)
        self._subject = SubjectPanel(visitor)
        self._crop = CropPanel(visitor, photo_set, self._subject)
        self._route = RoutePanel(visitor)
        self._frame_size = client.gui.add_html("")
        client.scene.on_click()(visitor.later(self._click))
        self._memory = Memory(visitor, self._restore)

    @property
    def has_tasks(self) -> bool:
        return bool(self._visitor.tasks)

    def work(self, field: Field, trained_steps: int) -> None:
        self._visitor.asset = replace(self._visitor.asset, field=field, trained_steps=trained_steps)
        while self._visitor.tasks:
            self._visitor.tasks.popleft()()

    def draw(self, field: Field, stale: bool, most_seconds: float) -> bool:
        visitor, mode = self._visitor, self._mode.value
        visitor.asset = replace(visitor.asset, field=field)
        if (eye := self._eye()) is None:
            return False
        previewed = self._route.previewed(eye)
        eye = previewed or eye
        state = TabState(self._moves.state(), self._subject.state(), self._crop.state(), self._route.state())
        self._memory.keep(state)
        # Not the size: the browser changes that by itself when it is busy.
        pose = np.round([eye.height / eye.fy, *eye.world_from_camera.ravel()], 4)
        is_picking = self._subject.wants_clicks
        shown = self._photos.follow(eye, stands_back=is_picking or bool(previewed)), is_picking
        view = (round(eye.width / eye.height, 2), mode, shown, state, *pose)
        start = time.monotonic()
        self._stale |= stale
        pixels = self._pacer.next_pixels(view, eye.width * eye.height, start, self._stale, most_seconds)
        if not pixels:
            return False
        stale, self._stale = self._stale, False
        zoom = math.sqrt(pixels / (eye.width * eye.height))
        camera = eye.resized(max(1, round(zoom * eye.width)), max(1, round(zoom * eye.height)))
        field, depth = self._crop.field(stale), None
        picture = self._photos.comparison(camera, stale) if mode == COLOR else None
        if picture is None:
            background = visitor.asset.background
            seen = (
                field.render_surface(camera) if mode in (DEPTH, NORMALS) else field.render(camera, background)
            )
            picture, self._legend.content = self._paint(mode, field, camera, seen)
            if self._shows_lines:  # so that the field hides those behind it
                stride = -(-camera.width // 480)
                depth = seen.depth.where(seen.alpha > 0.5, NOWHERE)[::stride, ::stride].cpu().numpy()
                self._depth = depth
            self._pacer.record(time.monotonic() - start)
        else:
            self._legend.content = ""
        self._photos.show_hint(eye)
        visitor.client.scene.set_background_image(picture, "jpeg", jpeg_quality=90, depth=depth)
        milliseconds = 1000 * (time.monotonic() - start)
        self._frame_size.content = paragraph(f"{camera.width} × {camera.height} in {milliseconds:.0f} ms")
        visitor.client.flush()
        return True

    def _eye(self) -> Camera | None:
        """The photos' field of view spans the window's shorter side, so that a tall one crops nothing."""
        if (eye := self._visitor.camera()) is None:
            return None
        fov = 2 * math.atan(self._slope * max(1, eye.height / eye.width))
        if abs(fov - self._visitor.client.camera.fov) > 0.005:
            self._visitor.client.camera.fov = fov
        return self._visitor.camera()

    @property
    def _shows_lines(self) -> bool:
        return self._photos.shows_cameras or self._crop.shows_box or bool(self._route.state().keys)

    def _click(self, event: Any) -> None:
        if self._subject.wants_clicks:
            self._subject.click(event)
        elif not self._photos.takes(event):
            self._moves.click(event, self._crop.field(stale=False))

    def _restore(self, state: TabState) -> None:
        self._moves.restore(state.moves)
        self._subject.restore(state.subject)
        if state.crop:
            self._crop.restore(state.crop)
        self._route.restore(state.route)

    def _depth_at(self, x: float, y: float) -> float:
        row, column = np.clip(np.multiply([y, x], self._depth.shape), 0, np.subtract(self._depth.shape, 1))
        return float(self._depth[int(row), int(column)])

    def _paint(
        self, mode: str, field: Field, camera: Camera, seen: Rendering | Surface
    ) -> tuple[np.ndarray, str]:
        """The picture and its legend."""
        asset = self._visitor.asset
        if isinstance(seen, Surface):
            if mode == NORMALS:
                return paint_normals(seen, camera, asset.background), normals_legend()
            values, alpha = seen.depth / asset.transform.scale, seen.alpha * (seen.depth > 0)
        elif mode == COLOR:
            return to_bytes(self._subject.in_its_place(seen, camera)), ""
        else:
            values, alpha = field.render_rates(camera), seen.alpha
        scale = ColorScale.spanning(values[::3, ::3][alpha[::3, ::3] > 0.5 * alpha.max()])
        scale = scale.reversed() if mode == DEPTH else scale
        caption = "depth" if mode == DEPTH else "multiplier"
        return scale.paint(values, alpha, asset.background), legend(scale, caption)
