"""Camera paths in the normalised frame, where what the capture's cameras see is about 1 from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from recon.data.camera import Camera
from recon.data.normalise import WIDE, converge, is_wide
from recon.data.scene import Similarity

KEY_SPACING = 0.25  # in `_places`; cameras that are nearer than this to the last one would only add shake
TOUR_SPEED = 0.9  # in `_places` a second: about 35° around the subject
TOUR_SECONDS = 4, 300
ROUTE_LENGTH = 1.0  # cameras that go farther than this, and look at no one thing, are on their way
FACING = math.cos(math.radians(35))
SAMPLES_A_LEG = 48  # by which a tour's length is measured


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


def is_route(cameras: Sequence[Camera]) -> bool:
    """Whether they are a walk or a flight through a place, and not views of one subject."""
    if len(cameras) < 2:
        return False
    positions = np.array([camera.position for camera in cameras])
    end = positions[np.linalg.norm(positions - positions[0], axis=1).argmax()]
    length = np.linalg.norm(positions - end, axis=1).max()
    return is_wide(cameras) or bool(
        len(cameras) > 2 and length > ROUTE_LENGTH and not converge(list(cameras))
    )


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
    """From an outermost place to the nearest unvisited one each time, and then with crossings undone."""
    distances = cdist(places, places)
    route, left = np.full(len(places), distances[0].argmax()), np.ones(len(places), bool)
    left[route[0]] = False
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


def _subject_distances(cameras: Sequence[Camera]) -> np.ndarray:
    """How far ahead of each the origin lies, if that is what they look at, and else 0."""
    positions, forwards = np.hsplit(_places(cameras), 2)
    face_it = np.percentile(-(_unit(positions) * forwards).sum(1), 25) > FACING
    return face_it * (-positions * forwards).sum(1).clip(0)


class _Motion:
    """A camera that turns about a point ahead of it, and so goes around what it looks at, never through.

    Its turn about `up` is taken apart from the rest, which keeps a level horizon level.
    """

    def __init__(
        self,
        keys: Sequence[Camera],
        distances: np.ndarray,
        up: np.ndarray,
        knots: np.ndarray,
        spline: Callable,
    ) -> None:
        poses = np.array([camera.world_from_camera for camera in keys])
        rotations = Rotation.from_matrix(poses[:, :3, :3])
        turns = (rotations[1:] * rotations[:-1].inv()).as_quat(canonical=True)
        headings = np.cumsum([0, *2 * np.arctan2(turns[:, :3] @ up, turns[:, 3])])
        tilts = (Rotation.from_rotvec(np.outer(-headings, up)) * rotations).as_quat()
        tilts[1:] *= np.cumprod(np.copysign(1, (tilts[1:] * tilts[:-1]).sum(1)))[:, None]
        targets = poses[:, :3, 3] + distances[:, None] * poses[:, :3, 2]
        self._up, self._curve = up, spline(knots, np.column_stack([targets, headings, tilts]))
        self._distance = PchipInterpolator(knots, distances)  # which never overshoots into the subject

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions (N, 3) and rotations (N, 3, 3)."""
        targets, headings, tilts = np.hsplit(self._curve(times), [3, 4])
        rotations = (Rotation.from_rotvec(headings * self._up) * Rotation.from_quat(tilts)).as_matrix()
        return targets - self._distance(times)[:, None] * rotations[:, :, 2], rotations


def retimed(cameras: Sequence[Camera], up: np.ndarray, frames: int) -> list[Camera]:
    """A path's pinhole frames as another number of frames, with its pauses, changes of pace and zooms."""
    if len(cameras) in (1, frames):
        return list(cameras) * (frames // len(cameras))
    knots, times = np.arange(len(cameras)), np.linspace(0, len(cameras) - 1, frames)
    motion = _Motion(cameras, _subject_distances(cameras), up, knots, PchipInterpolator)
    angles = np.interp(times, knots, [Framing.like([camera]).fov_y_degrees for camera in cameras])
    framings = (Framing(cameras[0].width, cameras[0].height, angle) for angle in angles)
    return list(map(Framing.posed, framings, *motion.at(times)))


class Tour:
    """A spline through some cameras, at a steady pace. Each turns about a point at its distance ahead."""

    def __init__(self, keys: Sequence[Camera], distances: np.ndarray, up: np.ndarray) -> None:
        steps = np.linalg.norm(np.diff(_places(keys), axis=0), axis=1)
        kept = np.flatnonzero([True, *(steps > 1e-6)])
        knots = np.cumsum([0, *steps])[kept]
        if len(kept) == 1:  # it stands still
            kept, knots = kept.repeat(2), np.arange(2)
        spline = partial(CubicSpline, bc_type="natural")
        self._motion = _Motion([keys[index] for index in kept.tolist()], distances[kept], up, knots, spline)
        legs = len(knots) - 1
        self._times = np.interp(np.linspace(0, legs, SAMPLES_A_LEG * legs + 1), np.arange(legs + 1), knots)
        positions, rotations = self._motion.at(self._times)
        moves = np.diff(np.hstack([positions, rotations[:, :, 2]]), axis=0)
        self._lengths = np.cumsum([0, *np.linalg.norm(moves, axis=1)])
        self.outline = positions  # (N, 3), close enough together to draw it

    @classmethod
    def of_capture(cls, cameras: Sequence[Camera], up: np.ndarray) -> "Tour":
        places = _places(cameras)
        route, some = np.arange(len(places)), slice(None, None, -(-len(places) // 1000))
        short = route[some][_short_route(places[some])]
        if _length(places[some]) >= 2 * _length(places[short]):  # the photographer's own order jumps about
            route = short
        spacing = min(KEY_SPACING, _length(places[route]) / 10)
        keys = [route[0]]
        for index in route[1:]:
            if np.linalg.norm(places[index] - places[keys[-1]]) > spacing + 1e-6:
                keys.append(index)
        keys[-1] = route[-1]
        return cls([cameras[key] for key in keys], _subject_distances(cameras)[keys], up)

    @property
    def seconds(self) -> float:
        """How long it should take."""
        return float(np.clip(self._lengths[-1] / TOUR_SPEED, *TOUR_SECONDS))

    def at(self, framing: Framing, shares: np.ndarray) -> list[Camera]:
        """At these shares of its length."""
        times = np.interp(shares * self._lengths[-1], self._lengths, self._times)
        return list(map(framing.posed, *self._motion.at(times)))

    def cameras(self, framing: Framing, frames: int) -> list[Camera]:
        return self.at(framing, np.linspace(0, 1, frames))
