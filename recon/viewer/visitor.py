"""What the panels of one browser tab share."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera
from recon.export.asset import Asset
from recon.export.paths import Framing
from recon.extras import import_extra
from recon.field.protocol import Field

Task = Callable[[], object]

DOUBLE_CLICK_SECONDS = 0.5
NECK = 0.02  # a walker turns about a point this near
FARTHEST = 1e4  # of an orbit, as in viser


class Visitor:
    """viser's threads only add to `tasks`. The thread that owns the field carries them out."""

    def __init__(self, client: Any, asset: Asset) -> None:
        self.client, self.asset = client, asset
        self.tasks: deque[Task] = deque()
        self.is_walking = False

    def later(self, action: Callable[[Any], object]) -> Callable[[Any], Any]:
        """A callback for viser that queues `action` with its event."""

        async def queue(event: Any) -> None:  # a coroutine is called in the order of the events
            self.tasks.append(lambda: action(event))

        return queue

    def once(self, action: Callable[[Any], object]) -> Callable[[Any], Any]:
        """As `later`, but deaf to the second half of a double click, and to clicks until it is done."""
        deaf_until = 0.0

        def act(event: Any, clicked_at: float) -> None:
            nonlocal deaf_until
            action(event)
            deaf_until = clicked_at + DOUBLE_CLICK_SECONDS

        async def queue(event: Any) -> None:
            nonlocal deaf_until
            if (now := time.monotonic()) >= deaf_until:
                deaf_until = math.inf
                self.tasks.append(lambda: act(event, now))

        return queue

    def camera(self) -> Camera | None:
        """None for a tab that is still being laid out."""
        eye = self.client.camera
        width, height, fov, position, wxyz = (
            eye.image_width,
            eye.image_height,
            eye.fov,
            eye.position,
            eye.wxyz,
        )
        if not (width > 0 and height > 0 and 0 < fov < math.pi and np.isfinite([*position, *wxyz]).all()):
            return None
        rotation = Rotation.from_quat(np.roll(wxyz, -1)).as_matrix()
        return Framing(width, height, math.degrees(fov)).posed(position, rotation)

    def place_under(self, click: Any, field: Field) -> np.ndarray | None:
        """Where a click meets the field's surface, if it does."""
        if (eye := self.camera()) is None:
            return None
        x, y = np.multiply(click.screen_pos, [eye.width, eye.height]).astype(int).tolist()
        pixel = eye.cropped(x, y, 1, 1)
        depth, (origins, directions) = float(field.render_surface(pixel).depth), pixel.rays()
        return (origins + depth * directions)[0, 0].to(torch.float64).numpy() if depth > 0 else None

    def look(self, position: np.ndarray, target: np.ndarray) -> None:
        camera = self.client.camera
        with self.client.atomic():
            camera.up_direction = self.asset.up
            camera.position = position
            camera.look_at = self._turning_point(position, target)
            camera.max_orbit_distance = NECK if self.is_walking else FARTHEST  # last: it pulls the camera in

    def set_home(self, position: np.ndarray, target: np.ndarray) -> None:
        """Where Reset View leads. viser offers that only for all tabs at once."""

        def send(message: Any) -> None:
            message.redundancy_key = lambda: f"home {type(message)}"  # or it would replace a pending `look`
            self.client._websock_connection.queue_message(message)

        home = import_extra("viser", "viewer").InitialCameraConfig(send)
        with self.client.atomic():
            home.up, home.position = self.asset.up, position
            home.look_at = self._turning_point(position, target)

    def _turning_point(self, position: np.ndarray, target: np.ndarray) -> np.ndarray:
        ahead = target - position
        return position + NECK * ahead / np.linalg.norm(ahead) if self.is_walking else target
