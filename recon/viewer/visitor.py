"""What the panels of one browser tab share."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera
from recon.export.asset import Asset
from recon.export.paths import Framing

Task = Callable[[], object]


class Visitor:
    """viser's threads only add to `tasks`. The thread that owns the field carries them out."""

    def __init__(self, client: Any, asset: Asset) -> None:
        self.client, self.asset = client, asset
        self.tasks: deque[Task] = deque()

    def later(self, action: Callable[[Any], object]) -> Callable[[Any], Any]:
        """A callback for viser that queues `action` with its event."""

        async def queue(event: Any) -> None:  # a coroutine is called in the order of the events
            self.tasks.append(lambda: action(event))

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

    def look(self, position: np.ndarray, target: np.ndarray) -> None:
        with self.client.atomic():
            self.client.camera.up_direction = self.asset.up
            self.client.camera.position = position
            self.client.camera.look_at = target
