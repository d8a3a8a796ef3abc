"""A small Whitted-style ray tracer: sun and sky, shadows, and one bounce of reflection."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from recon.demo.shapes import MISS, Shape, dot, unit
from recon.demo.textures import Texture

SUN = unit(np.array([[-0.7], [-0.3], [0.68]], np.float32))
SUN_COLOR = np.array([[1.5], [1.38], [1.18]], np.float32)
SKY_COLOR = np.array([[0.42], [0.46], [0.55]], np.float32)
WINDOW = unit(np.array([[0.7], [0.5], [0.55]], np.float32))  # a second highlight, from the other side
LIFT = 2e-3  # rays leave from this far above a surface


@dataclass(frozen=True)
class Solid:
    shape: Shape
    position: np.ndarray  # (3, 1)
    rotation: np.ndarray  # (3, 3), world from local
    texture: Texture
    gloss: float = 0.0  # the reflectance head on
    metal: bool = False  # tints its reflections


def _environment(directions: np.ndarray) -> np.ndarray:
    """What reflections show of the room: a bright ceiling, a dim floor and two soft lamps."""
    room = SKY_COLOR * (0.95 + 0.65 * np.tanh(4 * directions[2]))
    lamps = 14 * np.exp(80 * (SUN.T @ directions - 1)) + 7 * np.exp(70 * (WINDOW.T @ directions - 1))
    return room + SUN_COLOR * lamps


def _rays(
    world_from_camera: np.ndarray, focal: float, size: int, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Origins and directions. The camera looks along its -z, with y up."""
    pose = world_from_camera.astype(np.float32)
    local = np.stack([columns - size / 2, size / 2 - rows, np.full(len(rows), -focal)])
    return np.repeat(pose[:3, 3:], len(rows), 1), unit(pose[:3, :3] @ local.astype(np.float32))


class Tracer:
    """Traces solids that stand on the plane z = 0, within `floor_radius` of the origin."""

    def __init__(self, solids: list[Solid], floor_radius: float, floor_texels: int) -> None:
        self.solids = solids
        self.floor_radius = floor_radius
        self._floor_light = self._bake_floor(floor_texels)

    def _cast(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance to the first hit, and the index of its solid or -1."""
        nearest = np.full(origins.shape[1], MISS)
        index = np.full(origins.shape[1], -1)
        oo, od = dot(origins, origins), dot(origins, directions)
        with np.errstate(invalid="ignore", divide="ignore"):  # a miss is a NaN, which fails every comparison
            for i, solid in enumerate(self.solids):
                centre, reach = solid.position[:, 0], solid.shape.reach
                along = centre @ directions - od
                outside = oo - (2 * centre) @ origins + (centre @ centre - reach**2)
                rays = np.flatnonzero(np.maximum(along, 0) ** 2 > outside)
                local_origins = solid.rotation.T @ (origins.take(rays, 1) - solid.position)
                distances = solid.shape.distance(local_origins, solid.rotation.T @ directions.take(rays, 1))
                closer = distances < nearest[rays]
                nearest[rays[closer]], index[rays[closer]] = distances[closer], i
        return nearest, index

    def _unblocked(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self._cast(origins, np.broadcast_to(directions, origins.shape).copy())[1] < 0

    def _bake_floor(self, texels: int, samples: int = 16) -> np.ndarray:
        """(2, texels, texels): the share of the sun's disc and of the sky that each floor point sees."""
        random = np.random.default_rng(0)
        steps = np.linspace(-self.floor_radius, self.floor_radius, texels, dtype=np.float32)
        points = np.stack(np.broadcast_arrays(steps[:, None], steps, np.float32(LIFT))).reshape(3, -1)
        seen = np.zeros((2, texels**2), np.float32)
        for _ in range(samples):
            scatter = unit(random.standard_normal(points.shape, np.float32))
            seen[0] += self._unblocked(points, unit(SUN + 0.09 * scatter))
            scatter[2] += 1  # a cosine-weighted hemisphere
            seen[1] += self._unblocked(points, unit(scatter))
        sun, sky = seen.reshape(2, texels, texels) / samples
        return np.stack([gaussian_filter(sun, 1.0), gaussian_filter(sky, 2.5)])

    def _light(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The diffuse light. Shadows are soft on the floor and sharp elsewhere."""
        sun = np.maximum(SUN[:, 0] @ normals, 0)
        sky = (0.8 + 0.2 * normals[2]) * (0.75 + 0.25 * np.tanh(5 * np.abs(points[2])))
        on_floor = (np.abs(points[2]) < 1e-2) & (normals[2] > 0.99)
        floor, lit = np.flatnonzero(on_floor), np.flatnonzero(~on_floor & (sun > 0))
        texels = (points[:2, floor] / self.floor_radius + 1) * ((self._floor_light.shape[1] - 1) / 2)
        sun[floor] *= map_coordinates(self._floor_light[0], texels, order=1)
        sky[floor] = map_coordinates(self._floor_light[1], texels, order=1)
        sun[lit] *= self._unblocked(points.take(lit, 1), SUN)
        return SUN_COLOR * sun + SKY_COLOR * sky

    def radiance(self, origins: np.ndarray, directions: np.ndarray, bounces: int = 1) -> np.ndarray:
        """(4, N): linear colour, and 1 where the ray hits a solid."""
        distances, index = self._cast(origins, directions)
        result = np.zeros((4, len(index)), np.float32)
        hits = np.flatnonzero(index >= 0)
        hits = hits[np.argsort(index[hits], kind="stable")]
        starts = np.searchsorted(index[hits], np.arange(len(self.solids) + 1))
        directions = directions.take(hits, 1)
        points = origins.take(hits, 1) + distances[hits] * directions
        normals, albedo, tint = np.empty_like(points), np.empty_like(points), np.ones_like(points)
        gloss = np.empty(len(hits), np.float32)
        for solid, start, stop in zip(self.solids, starts[:-1], starts[1:], strict=True):
            local = solid.rotation.T @ (points[:, start:stop] - solid.position)
            normals[:, start:stop] = solid.rotation @ solid.shape.normal(local)
            albedo[:, start:stop] = solid.texture(local)
            gloss[start:stop] = solid.gloss
            if solid.metal:
                tint[:, start:stop] = albedo[:, start:stop]
        points += LIFT * normals
        colors = albedo * self._light(points, normals)

        shiny = np.flatnonzero(gloss)
        facing = -dot(directions, normals)[shiny]
        mirrored = directions.take(shiny, 1) + 2 * facing * normals.take(shiny, 1)
        reflection = _environment(mirrored)
        if bounces:
            bounce = self.radiance(points.take(shiny, 1), mirrored, bounces - 1)
            reflection = np.where(bounce[3] > 0, bounce[:3], reflection)
        fresnel = gloss[shiny] + 0.5 * (1 - gloss[shiny]) * (1 - facing.clip(0, 1)) ** 5
        colors[:, shiny] += fresnel * (tint[:, shiny] * reflection - colors[:, shiny])
        result[:3, hits], result[3, hits] = colors, 1
        return result

    def hits(self, world_from_camera: np.ndarray, focal: float, size: int) -> np.ndarray:
        """(size, size, 3): where the ray through each pixel's centre ends, or NaN."""
        centres = np.indices((size, size)).reshape(2, -1) + 0.5
        origins, directions = _rays(world_from_camera, focal, size, *centres)
        distances, index = self._cast(origins, directions)
        return (origins + np.where(index < 0, np.nan, distances) * directions).T.reshape(size, size, 3)

    def photograph(self, world_from_camera: np.ndarray, focal: float, size: int) -> np.ndarray:
        """(size, size, 4) bytes with straight alpha."""

        def sample(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            rgba = self.radiance(*_rays(world_from_camera, focal, size, rows, columns))
            rgba[:3] = (rgba[:3] / (1 + rgba[:3] ** 3) ** (1 / 3)) ** (1 / 2.2)  # highlights roll off
            return rgba

        # Average each pixel's corners, and look inside it only where they disagree.
        grid = sample(*np.indices((size + 1, size + 1)).reshape(2, -1)).reshape(4, size + 1, size + 1)
        corners = np.stack([grid[:, :-1, :-1], grid[:, :-1, 1:], grid[:, 1:, :-1], grid[:, 1:, 1:]])
        image = corners.mean(0)
        rows, columns = np.nonzero(np.ptp(corners, axis=0).max(0) > 0.12)
        offsets = np.array([[0.2, 0.4, 0.6, 0.8], [0.4, 0.8, 0.2, 0.6]])[:, :, None]
        inside = sample((rows + offsets[0]).ravel(), (columns + offsets[1]).ravel()).reshape(4, 4, -1)
        image[:, rows, columns] = (image[:, rows, columns] + inside.sum(1)) / 5
        image[:3] /= np.maximum(image[3], 1e-6)
        return (255 * image.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0)
