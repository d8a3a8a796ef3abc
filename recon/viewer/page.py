"""The viser page. Its threads only note what the user does; the field is touched by `draw` alone."""

import html
import io
import math
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera
from recon.errors import InputError
from recon.export.extras import import_extra
from recon.export.paths import Framing, orbit
from recon.export.pictures import RAMP, ColorScale, to_bytes
from recon.field.protocol import Color, Field, Rendering
from recon.viewer.pacing import Pacer

HOST = "127.0.0.1"
COLOR, DEPTH, RATES = "Colour", "Depth", "Learning rate"
MOST_FRUSTA = 300
NOWHERE = 150.0  # the depth of an empty pixel; viser holds up to 167


@dataclass
class _Visitor:
    """One browser tab, with controls of its own."""

    client: Any
    mode: Any
    frame_size: Any
    legend: Any
    pacer: Pacer


class Viewer:
    def __init__(self, port: int) -> None:
        if not 0 <= port <= 65535:
            raise InputError(f"--port {port} is not a port. Choose one from 1024 to 65535, or 0 for any.")
        viser = import_extra("viser", "viewer")
        with redirect_stdout(io.StringIO()):  # its banner
            self._server = viser.ViserServer(HOST, port, label="recon", verbose=False)
        self._server.request_share_url = lambda *_, **__: None  # a page could ask for a public tunnel
        self._server.gui.configure_theme(show_logo=False, show_share_button=False, brand_color=(184, 60, 104))
        self._status = self._server.gui.add_html("")
        self._show_cameras = self._server.gui.add_checkbox(
            "Cameras", True, hint="The training cameras. Click one to look from it."
        )
        self._visitors: dict[int, _Visitor] = {}
        self._modes, self._scale, self._background = [COLOR, DEPTH, RATES], 1.0, (1.0, 1.0, 1.0)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._server.get_port()}"

    def close(self) -> None:
        with redirect_stdout(io.StringIO()):
            self._server.stop()

    def stage(
        self,
        cameras: Mapping[str, Camera],
        up: np.ndarray,
        scale: float,
        background: Color,
        rates: bool = True,
    ) -> None:
        """Sets the scene, in the normalised frame. `scale` turns depths back into the input's units."""
        self._scale, self._background = scale, background
        self._modes = [COLOR, DEPTH, RATES] if rates else [COLOR, DEPTH]
        trained = list(cameras.values())
        framing = Framing.like(trained) if trained else Framing(1, 1, 45)
        start, initial = orbit(trained, up, framing, 1)[0], self._server.initial_camera
        self._server.scene.set_up_direction(tuple(up))
        initial.position, initial.look_at = start.position, _pivot(start)
        initial.fov = math.radians(framing.fov_y_degrees)
        for client in self._server.get_clients().values():  # tabs that were opened early
            client.camera.up_direction, client.camera.fov = up, initial.fov
            _look_from(start, client)

        group = self._server.scene.add_frame("/cameras", show_axes=False)
        self._show_cameras.visible = self._show_cameras.value = bool(trained)
        self._show_cameras.on_update(lambda _: setattr(group, "visible", self._show_cameras.value))
        for index, camera in enumerate(trained[:: max(1, -(-len(trained) // MOST_FRUSTA))]):
            frustum = self._server.scene.add_camera_frustum(
                f"/cameras/{index}",
                fov=2 * math.atan(camera.height / 2 / camera.fy),
                aspect=camera.width / camera.height,
                scale=0.02,
                thickness=1.5,
                thickness_units="screen",
                color=(184, 60, 104),
                wxyz=np.roll(Rotation.from_matrix(camera.world_from_camera[:3, :3]).as_quat(), 1),
                position=camera.position,
            )
            frustum.on_click(partial(_on_click, camera))

    def show_status(self, title: str, detail: str) -> None:
        self._status.content = _paragraph(f"<b>{html.escape(title)}</b><br>{html.escape(detail)}")

    def draw(self, field: Field, *, stale: bool = False, most_seconds: float = math.inf) -> bool:
        """Sends a frame to each tab that needs one, and says whether any did."""
        clients = self._server.get_clients()
        self._visitors = {
            key: self._visitors.get(key) or self._welcome(client) for key, client in clients.items()
        }
        drawn = [self._serve(visitor, field, stale, most_seconds) for visitor in self._visitors.values()]
        return any(drawn)

    def _welcome(self, client: Any) -> _Visitor:
        mode = client.gui.add_dropdown("Show", self._modes)
        return _Visitor(client, mode, client.gui.add_html(""), client.gui.add_html(""), Pacer())

    def _serve(self, visitor: _Visitor, field: Field, stale: bool, most_seconds: float) -> bool:
        eye, mode, show_cameras = visitor.client.camera, visitor.mode.value, self._show_cameras.value
        width, height, fov, position, wxyz = (
            eye.image_width,
            eye.image_height,
            eye.fov,
            eye.position,
            eye.wxyz,
        )
        if not (width > 0 and height > 0 and 0 < fov < math.pi and np.isfinite([*position, *wxyz]).all()):
            return False  # a tab that is still being laid out
        # Not the size: the browser changes that by itself when it is busy.
        view = (round(width / height, 2), mode, show_cameras, *np.round([fov, *position, *wxyz], 4))
        start = time.monotonic()
        pixels = visitor.pacer.next_pixels(view, width * height, start, stale, most_seconds)
        if not pixels:
            return False
        zoom = math.sqrt(pixels / (width * height))
        rotation = Rotation.from_quat(np.roll(wxyz, -1)).as_matrix()
        camera = Framing(width, height, math.degrees(fov)).posed(position, rotation)
        camera = camera.resized(max(1, round(zoom * width)), max(1, round(zoom * height)))
        rendering = field.render(camera, self._background)
        picture, visitor.legend.content = self._paint(mode, field, camera, rendering)
        depth = None
        if show_cameras:  # so that the field hides the cameras behind it
            stride = -(-camera.width // 480)
            depth = rendering.depth.where(rendering.alpha > 0.5, NOWHERE)[::stride, ::stride].cpu().numpy()
        visitor.client.scene.set_background_image(picture, "jpeg", jpeg_quality=90, depth=depth)
        seconds = time.monotonic() - start
        visitor.pacer.record(seconds)
        visitor.frame_size.content = _paragraph(
            f"{camera.width} × {camera.height} in {1000 * seconds:.0f} ms"
        )
        visitor.client.flush()
        return True

    def _paint(self, mode: str, field: Field, camera: Camera, rendering: Rendering) -> tuple[np.ndarray, str]:
        """The picture and its legend."""
        if mode == COLOR:
            return to_bytes(rendering.color), ""
        values = rendering.depth / self._scale if mode == DEPTH else field.render_rates(camera)
        scale = ColorScale.spanning(values[::3, ::3][rendering.alpha[::3, ::3] > 0.5 * rendering.alpha.max()])
        scale = scale.reversed() if mode == DEPTH else scale
        caption = "depth" if mode == DEPTH else "multiplier"
        return scale.paint(values, rendering.alpha, self._background), _legend(scale, caption)


def _pivot(camera: Camera) -> np.ndarray:
    """The point ahead that the controls should turn about: level with the subject."""
    forward = camera.world_from_camera[:3, 2]
    return camera.position + forward * max(-camera.position @ forward, 0.1)


def _look_from(camera: Camera, client: Any) -> None:
    with client.atomic():
        client.camera.position = camera.position
        client.camera.look_at = _pivot(camera)


def _on_click(camera: Camera, event: Any) -> None:
    _look_from(camera, event.client)


def _paragraph(markup: str) -> str:
    return f'<div style="padding: 0 0.75em 0.6em; font-size: 0.85em; overflow-wrap: anywhere">{markup}</div>'


def _legend(scale: ColorScale, caption: str) -> str:
    stops = ", ".join(f"rgb({red} {green} {blue})" for red, green, blue in RAMP)
    labels = "".join(
        f"<span>{label}</span>" for label in (f"{scale.dark:.3g}", caption, f"{scale.bright:.3g}")
    )
    return _paragraph(
        f'<div style="height: 0.9em; background: linear-gradient(to right, {stops})"></div>'
        f'<div style="display: flex; justify-content: space-between">{labels}</div>'
    )
