"""Camera paths in the normalised frame, where what the capture's cameras see is about 1 from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation, RotationSpline

from recon.data.camera import Camera
from recon.data.normalise import WIDE, is_wide
from recon.data.scene import Similarity

KEY_SPACING = 0.25  # in `_places`; cameras that are nearer than this to the last one would only add shake
TOUR_SPEED = 0.9  # in `_places` a second: about 35° around the subject


@dataclass(frozen=True)
class Framing:
    """A pinhole picture."""

    width: int
    height: int
    fov_y_degrees: float

    @classmethod
    def like(cls, cameras: Sequence[Camera]) -> "Framing":
        """That of the camera with the median field of view."""
        camera = sorted(cameras, key=lambda camera: camera.height / camera.fy)[len(cameras) // 2]
        return cls(camera.width, camera.height, math.degrees(2 * math.atan(camera.height / 2 / camera.fy)))

    def looking(self, position: np.ndarray, target: np.ndarray, up: np.ndarray) -> Camera:
        return Camera.look_at(position, target, up, self.width, self.height, self.fov_y_degrees)

    def posed(self, position: np.ndarray, rotation: np.ndarray) -> Camera:
        return self.looking(position, position + rotation[:, 2], -rotation[:, 1])

    def sized(self, width: int, height: int) -> "Framing":
        return replace(self, width=width, height=height)

    @property
    def short_side_slope(self) -> float:
        """The tangent of half the field of view across the picture's shorter side."""
        return math.tan(math.radians(self.fov_y_degrees) / 2) * min(1, self.width / self.height)

    def distance_to_fit(self, radius: float) -> float:
        """From which a ball of that radius fills the shorter side."""
        return radius / math.sin(math.atan(self.short_side_slope))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def level_axes(up: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """(2, 3): level and orthonormal, the first as near to `towards` as can be."""
    side = np.cross(up, towards)
    if np.linalg.norm(side) < 1e-6:
        side = np.cross(up, np.eye(3)[np.abs(up).argmin()])
    return _unit(np.stack([np.cross(side, up), side]))


def _circle(count: int) -> np.ndarray:
    angles = np.linspace(0, math.tau, count, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def surrounding(up: np.ndarray, count: int = 60, distance: float = 1) -> list[Camera]:
    """Cameras all over a sphere, for a field that came without any."""
    heights = np.linspace(-0.95, 0.95, count)[:, None]
    angles = np.arange(count) * math.pi * (3 - math.sqrt(5))
    level = np.stack([np.cos(angles), np.sin(angles)], 1) @ level_axes(up, np.array([0.0, 0.0, -1.0]))
    positions = level * np.sqrt(1 - heights**2) + heights * up
    return [Framing(800, 800, 45).looking(position, np.zeros(3), up) for position in distance * positions]


def is_one_sided(cameras: Sequence[Camera], up: np.ndarray) -> bool:
    forwards = np.array([camera.world_from_camera[:3, 2] for camera in cameras]).reshape(-1, 3)
    return bool(np.linalg.norm(_unit(forwards - np.outer(forwards @ up, up)).sum(0)) > 0.6 * len(cameras))


def circle(
    cameras: Sequence[Camera],
    up: np.ndarray,
    framing: Framing,
    frames: int,
    centre: np.ndarray | None = None,
    radius: float | None = None,
    elevation: float | None = None,
) -> list[Camera]:
    """Looks at `centre` from `radius` away and `elevation` degrees above, by default as the cameras do."""
    centre = np.zeros(3) if centre is None else centre
    offsets = np.array([camera.position - centre for camera in cameras] or [[0.0, 0.0, -1.0]])
    if elevation is None:
        elevation = math.degrees(math.asin(np.median(_unit(offsets) @ up).clip(-1, 1))) if cameras else 20
    radius = radius or max(float(np.median(np.linalg.norm(offsets, axis=1))), 0.01)
    ring, angle = _circle(frames) @ level_axes(up, offsets[0]), math.radians(np.clip(elevation, -89.9, 89.9))
    places = centre + radius * (math.cos(angle) * ring + math.sin(angle) * up)
    return [framing.looking(place, centre, up) for place in places]


def orbit(cameras: Sequence[Camera], up: np.ndarray, framing: Framing, frames: int) -> list[Camera]:
    """A closed loop that keeps to where the capture's cameras were, as other places were never learnt.

    Of a wide capture, it circles only the middle.
    """
    if not is_wide(cameras):
        return _orbit_of_origin(cameras, up, framing, frames)
    middle = min(cameras, key=lambda camera: float(np.linalg.norm(camera.position)))
    local = Similarity(middle.position + middle.world_from_camera[:3, 2])
    near = [c for c in map(local.to_normalised, cameras) if np.linalg.norm(c.position) < WIDE]
    return list(map(local.to_input, _orbit_of_origin(near, up, framing, frames)))


def _orbit_of_origin(
    cameras: Sequence[Camera], up: np.ndarray, framing: Framing, frames: int
) -> list[Camera]:
    poses = np.array([camera.world_from_camera for camera in cameras])
    positions, forwards = poses[:, :3, 3], poses[:, :3, 2]

    if is_one_sided(cameras, up):  # an ellipse that faces the subject
        middle = positions.mean(0)
        axes = framing.looking(middle, middle + forwards.mean(0), up).world_from_camera[:3, :2].T
        radii = np.percentile(np.abs((positions - middle) @ axes.T), 70, axis=0).clip(0.01, 0.4)
        target = middle + _unit(forwards.mean(0)) * max(np.linalg.norm(middle), 0.1)
        return [framing.looking(middle + offset, target, up) for offset in _circle(frames) * radii @ axes]

    level = positions - np.outer(positions @ up, up)
    radius, height = np.median(np.linalg.norm(level, axis=1)), np.median(positions @ up)
    ring = _circle(frames) @ level_axes(up, positions[0])
    if radius < 0.01 or np.median((positions * forwards).sum(1)) > 0:  # a room, shot looking outwards
        places = radius * ring + height * up
        ahead = ring + np.median(forwards @ up) * up
        return [framing.looking(place, place + way, up) for place, way in zip(places, ahead, strict=True)]
    return [framing.looking(radius * point + height * up, np.zeros(3), up) for point in ring]


def _places(cameras: Sequence[Camera]) -> np.ndarray:
    """(N, 6): position and direction, so that distance counts both moving and turning."""
    return np.array([[*camera.position, *camera.world_from_camera[:3, 2]] for camera in cameras])


def _length(places: np.ndarray) -> float:
    return float(np.linalg.norm(np.diff(places, axis=0), axis=1).sum())


def _short_route(places: np.ndarray) -> np.ndarray:
    """From the first place to the nearest unvisited one each time, and then with crossings undone."""
    distances = cdist(places, places)
    route, left = np.zeros(len(places), int), np.arange(len(places)) > 0
    for i in range(1, len(places)):
        route[i] = np.where(left, distances[route[i - 1]], np.inf).argmin()
        left[route[i]] = False
    for _ in range(10):
        for i in range(1, len(route) - 1):
            before, first, ends, afters = route[i - 1], route[i], route[i:], route[i + 1 :]
            gains = distances[before, first] - distances[before, ends]
            gains[:-1] += distances[ends[:-1], afters] - distances[first, afters]
            stop = i + gains.argmax() + 1
            route[i:stop] = route[i:stop][::-1].copy()
    return route


class Tour:
    """A spline through some cameras, at a steady pace."""

    def __init__(self, keys: Sequence[Camera]) -> None:
        steps = np.linalg.norm(np.diff(_places(keys), axis=0), axis=1)
        moved = np.array([True, *(steps > 1e-6)])
        self._poses = np.array([camera.world_from_camera for camera in keys])[moved]
        self._knots = np.cumsum([0, *steps])[moved]

    @classmethod
    def of_capture(cls, cameras: Sequence[Camera]) -> "Tour":
        cameras = cameras[:: -(-len(cameras) // 1000)]
        places = _places(cameras)
        route = _short_route(places)
        if _length(places) < 2 * _length(
            places[route]
        ):  # the photographer's own order, unless it jumps about
            route = np.arange(len(places))
        spacing = min(KEY_SPACING, _length(places[route]) / 10)
        keys = [route[0]]
        for index in route[1:]:
            if np.linalg.norm(places[index] - places[keys[-1]]) > spacing + 1e-6:
                keys.append(index)
        return cls([cameras[key] for key in keys])

    @property
    def seconds(self) -> float:
        """How long it should take."""
        return float(np.clip(self._knots[-1] / TOUR_SPEED, 4, 60))

    def cameras(self, framing: Framing, frames: int) -> list[Camera]:
        positions, rotations = self._poses[:, :3, 3], self._poses[:, :3, :3]
        if len(self._knots) == 1:
            return [framing.posed(positions[0], rotations[0])] * frames
        times = np.linspace(0, self._knots[-1], frames)
        positions = CubicSpline(self._knots, positions, bc_type="natural")(times)
        rotations = RotationSpline(self._knots, Rotation.from_matrix(rotations))(times).as_matrix()
        return list(map(framing.posed, positions, rotations))
