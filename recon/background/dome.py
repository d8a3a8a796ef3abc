"""The background as a sphere or a floor of round splats, so that every export and viewer has it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import null_space
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from recon.background.sky import sky_colors
from recon.data.covering import covering_views
from recon.data.normalise import all_look_down, capture_radius, middle_depth
from recon.data.sampling import spread_views
from recon.data.scene import Scene, View
from recon.matching.images import stereo_image

MOST = 400
RADIUS = 20.0  # in the capture's radii
WIDTH = 0.8  # of the spacing


class Dome(NamedTuple):
    positions: Tensor  # (N, 3)
    size: float  # a standard deviation
    colors: Tensor  # (N, 3)


def sky_dome(sky: Tensor, views: list[View], most: int) -> Dome:
    directions, radius, size = _sphere(views, most)
    return Dome(radius * directions, size, sky_colors(sky, directions))


@dataclass(frozen=True)
class PhotoDome:
    """In the colours that the photos show nearby. It fills the holes in new views."""

    least_budget: int = 4000  # a smaller one has no points to spare
    sharpness: float = 30  # a photo's pixel colours the dome within about the root of 2 over this
    side: int = 24  # of the shrunken photos
    views: int = 32
    margin: float = 0.5  # of the floor around what the photos show, in typical depths

    def behind(self, scene: Scene) -> Dome:
        """Photos that all look down differ by their place and not by their direction. They get a floor."""
        ranges = [view.depth_range for view in scene.train if view.depth_range]
        if ranges and all_look_down([view.camera for view in scene.train], scene.up):
            return self._floor(scene.train, scene.up, float(np.median(list(map(middle_depth, ranges)))))
        return self._around(scene.train)

    def _around(self, views: list[View]) -> Dome:
        _, seen, colors = self._pixels(spread_views(views, self.views))
        directions, radius, size = _sphere(views, MOST)
        return Dome(radius * directions, size, (self.sharpness * directions @ seen.T).softmax(1) @ colors)

    def _floor(self, views: list[View], up: np.ndarray, depth: float) -> Dome:
        """A level grid, a typical `depth` under the lowest ground, coloured by the rays that land near."""
        origins, directions, colors = (t.numpy() for t in self._pixels(covering_views(views, self.views)))
        level = min(v.camera.position @ up - v.depth_range[1] for v in views if v.depth_range) - depth
        axes = null_space(up[None])
        landed = (origins + directions * ((level - origins @ up) / (directions @ up))[:, None]) @ axes
        low, high = landed.min(0) - self.margin * depth, landed.max(0) + self.margin * depth
        spacing = math.sqrt((high - low).prod() / MOST)
        grid = np.mgrid[low[0] : high[0] : spacing, low[1] : high[1] : spacing].reshape(2, -1).T
        nearest = KDTree(landed).query(grid, range(1, len(landed) // MOST + 2))[1]
        size = WIDTH * spacing
        # Splats are sorted by their centres, so a large one must lie deep to stay behind a slanting view.
        positions = grid @ axes.T + (level - max(2 * size - depth, 0)) * up
        return Dome(torch.from_numpy(positions).float(), size, torch.from_numpy(colors[nearest].mean(1)))

    def _pixels(self, views: list[View]) -> tuple[Tensor, Tensor, Tensor]:
        """(N, 3) each: origins, unit directions and colours."""
        images = [stereo_image(view, self.side) for view in views]
        origins = torch.cat([image.camera.rays()[0][image.solid] for image in images])
        directions = torch.cat([normalize(image.directions[image.solid]) for image in images])
        return origins, directions, torch.cat([image.color.permute(1, 2, 0)[image.solid] for image in images])


def _sphere(views: list[View], most: int) -> tuple[Tensor, float, float]:
    """Directions on a Fibonacci spiral, the radius, and the size of a splat."""
    count, radius = max(min(most, MOST), 1), RADIUS * capture_radius([view.camera for view in views])
    numbers = torch.arange(count) + 0.5
    heights, angles = 1 - 2 * numbers / count, math.pi * (3 - math.sqrt(5)) * numbers
    across = (1 - heights.square()).sqrt()
    directions = torch.stack([across * angles.cos(), across * angles.sin(), heights], 1)
    return directions, radius, WIDTH * radius * math.sqrt(4 * math.pi / count)
