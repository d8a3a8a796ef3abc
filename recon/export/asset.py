"""A field together with all that is needed to show it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recon.data.camera import Camera, fitted
from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.depth_views import DepthView
from recon.export.ground import USUAL_VIEWS, Ground, ground_in
from recon.export.paths import Framing, circle, is_one_sided, orbit, surrounding
from recon.export.pictures import spread
from recon.export.viewpoints import covering_numbers
from recon.field.protocol import Color, Field
from recon.points import PointField

GROUND_SIDE = 240  # of the renders in which it is sought
FAR_OUT = 3  # from the origin; no camera of an orbit is
BACKGROUNDS: dict[str, Color] = {"white": (1.0, 1.0, 1.0), "black": (0.0, 0.0, 0.0)}
AXES = {
    sign + name: float(f"{sign}1") * axis
    for sign in ("", "-")
    for name, axis in zip("xyz", np.eye(3), strict=True)
}


@dataclass(frozen=True, kw_only=True)
class Asset:
    """All in the normalised frame."""

    title: str
    field: Field
    transform: Similarity
    up: np.ndarray
    background: Color
    cameras: dict[str, Camera]  # those of training; a splat file without a scene has none
    focus: tuple[np.ndarray, float] | None = None  # the centre and radius of what a crop has left
    ground: Ground | None = None  # once `levelled` has found it
    distance: float = 1  # from which it is seen whole, if it has no cameras
    trained_steps: int = 0  # where they are known

    @property
    def splats(self) -> PointField | None:
        """The field, if it is made of Gaussians. Any other must be distilled for a splat file."""
        return self.field if isinstance(self.field, PointField) else None

    def shown_with(self, up: str | None, background: str | None) -> Self:
        """Either may be the name of another."""
        for option, name, names in (("up", up, AXES), ("background", background, BACKGROUNDS)):
            if name is not None and name not in list(names):
                raise InputError(f"{option} cannot be {name!r}. Choose from: {', '.join(names)}.")
        return replace(
            self,
            up=AXES[up] if up else self.up,
            background=BACKGROUNDS[background] if background else self.background,
        )

    def levelled(self) -> Self:
        """With its `ground`, whose normal is then `up`, if it has one. A crop may remove that."""
        if self.ground is not None:
            return self
        views = [DepthView.of(self.field, camera) for camera in self.sample(USUAL_VIEWS, GROUND_SIDE)]
        ground = ground_in(views, list(self.cameras.values()), self.up)
        return self if ground is None else replace(self, up=ground.normal, ground=ground)

    def viewpoints(self, usual: int, longest_side: float = math.inf) -> list[Camera]:
        """Cameras that show all of the field: a `sample`, and more if the scene is too large for that."""
        cameras = self.all_cameras()
        return [fitted(cameras[n], longest_side) for n in covering_numbers(self.field, cameras, usual)]

    def sample(self, most: int, longest_side: float = math.inf) -> list[Camera]:
        """Cameras evenly spread over their list, which is enough for a typical value."""
        cameras = self.all_cameras()
        return [fitted(cameras[index], longest_side) for index in spread(len(cameras), most)]

    def all_cameras(self) -> list[Camera]:
        """Those of training, or without any, cameras all around."""
        return list(self.cameras.values()) or surrounding(self.up, distance=self.distance)

    def framing(self) -> Framing:
        return Framing.like(list(self.cameras.values())) if self.cameras else Framing(800, 600, 45)

    def orbit(
        self,
        framing: Framing,
        frames: int,
        centre: np.ndarray | None = None,
        radius: float | None = None,
        elevation: float | None = None,
    ) -> list[Camera]:
        """What is not given follows the focus, and then the training cameras. `elevation` is in degrees."""
        cameras = list(self.cameras.values())
        is_chosen = centre is not None or radius is not None or elevation is not None
        if not cameras and self.focus is None:
            return circle(cameras, self.up, framing, frames, centre, radius or self.distance, elevation)
        if not is_chosen and (self.focus is None or is_one_sided(cameras, self.up)):
            return orbit(cameras, self.up, framing, frames)
        if self.focus is not None:
            centre = self.focus[0] if centre is None else centre
            radius = radius or framing.distance_to_fit(self.focus[1])
        return circle(cameras, self.up, framing, frames, centre, radius, elevation)

    def opening_view(self) -> tuple[Camera, np.ndarray]:
        """Where a viewer starts, and the point that it turns about."""
        camera = self.orbit(self.framing(), 1)[0]
        if self.focus is None:
            return camera, pivot(camera) if self.cameras else np.zeros(3)
        centre, radius = self.focus
        away = (camera.position - centre) / np.linalg.norm(camera.position - centre)
        position = centre + away * self.framing().distance_to_fit(radius)
        return self.framing().looking(position, centre, self.up), centre


def pivot(camera: Camera) -> np.ndarray:
    """The point ahead that is level with the subject, or far out in a large capture at the usual depth."""
    forward, is_far_out = camera.world_from_camera[:3, 2], np.linalg.norm(camera.position) > FAR_OUT
    return camera.position + forward * (1 if is_far_out else max(-camera.position @ forward, 0.1))
