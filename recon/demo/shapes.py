"""Ray intersections with shapes at the origin. Points and directions are float32 arrays of shape (3, N)."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

NEAR = 1e-3  # closer hits are the surface that the ray starts on
MISS = np.float32(np.inf)


class Shape(Protocol):
    @property
    def reach(self) -> float:
        """The radius of a bounding sphere."""

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(N,): how far each ray travels to the surface, or `MISS`."""

    def normal(self, points: np.ndarray) -> np.ndarray: ...


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("in,in->n", a, b)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(dot(vectors, vectors) + 1e-20)


@dataclass(frozen=True)
class Sphere:
    reach: float

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        along = -dot(origins, directions)
        t = along - np.sqrt(along**2 - dot(origins, origins) + self.reach**2)
        return np.where(t > NEAR, t, MISS)

    def normal(self, points: np.ndarray) -> np.ndarray:
        return unit(points)


@dataclass(frozen=True)
class Box:
    half_size: tuple[float, float, float]
    bevel: float = 0.012  # rounds the normals along the edges, which then catch the light

    @property
    def reach(self) -> float:
        return math.hypot(*self.half_size)

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        near_faces = -np.copysign(np.array(self.half_size, np.float32)[:, None], directions)
        enter, leave = (
            ((near_faces - origins) / directions).max(0),
            ((-near_faces - origins) / directions).min(0),
        )
        return np.where((enter > NEAR) & (enter < leave), enter, MISS)

    def normal(self, points: np.ndarray) -> np.ndarray:
        core = np.array(self.half_size, np.float32)[:, None] - self.bevel
        return unit(points - points.clip(-core, core))


@dataclass(frozen=True)
class Lathe:
    """A cylinder or cone along z, with an optional hole through it."""

    bottom_radius: float
    top_radius: float
    half_height: float
    hole_radius: float = 0.0

    @property
    def reach(self) -> float:
        return math.hypot(max(self.bottom_radius, self.top_radius), self.half_height)

    @property
    def _slope(self) -> float:
        return (self.top_radius - self.bottom_radius) / (2 * self.half_height)

    def _radius_at(self, z: np.ndarray) -> np.ndarray:
        return self.bottom_radius + self._slope * (z + self.half_height)

    def distance(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        (z, dz), flat_origins, flat_directions = (origins[2], directions[2]), origins[:2], directions[:2]
        dd, od = dot(flat_directions, flat_directions), dot(flat_origins, flat_directions)
        oo = dot(flat_origins, flat_origins)

        def wall(radius: np.ndarray | float, growth: np.ndarray | float, side: int) -> np.ndarray:
            a, b = dd - growth**2, od - radius * growth
            t = (side * np.sqrt(b * b - a * (oo - radius**2)) - b) / a
            return np.where((t > NEAR) & (np.abs(z + t * dz) < self.half_height), t, MISS)

        cap_z = -np.sign(dz) * self.half_height
        t = (cap_z - z) / dz
        squared = oo + t * (2 * od + t * dd)
        on_cap = (t > NEAR) & (squared < self._radius_at(cap_z) ** 2) & (squared >= self.hole_radius**2)
        nearest = np.minimum(np.where(on_cap, t, MISS), wall(self._radius_at(z), self._slope * dz, -1))
        return np.minimum(nearest, wall(self.hole_radius, 0.0, 1)) if self.hole_radius else nearest

    def normal(self, points: np.ndarray) -> np.ndarray:
        x, y, z = points
        radius = np.hypot(x, y)
        inner = np.abs(radius - self.hole_radius) < np.abs(radius - self._radius_at(z))
        wall = unit(np.stack([x, y, -self._slope * radius])) * np.where(inner, -1, 1).astype(np.float32)
        cap = np.stack([0 * x, 0 * y, np.sign(z)])
        return np.where(np.abs(z) > self.half_height - 1e-4, cap, wall)
