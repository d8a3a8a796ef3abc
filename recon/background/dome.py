"""The background as a sphere of round splats, so that every export and viewer has it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recon.background.sky import sky_colors
from recon.data.normalise import capture_radius
from recon.data.scene import View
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
    """In the colours that the photos show in like directions. It fills the holes in new views."""

    least_budget: int = 4000  # a smaller one has no points to spare
    sharpness: float = 30  # a photo's pixel colours the dome within about the root of 2 over this
    side: int = 24  # of the shrunken photos

    def around(self, views: list[View]) -> Dome:
        images = [stereo_image(view, self.side) for view in views]
        seen = torch.cat([normalize(image.directions[image.solid]) for image in images])
        colors = torch.cat([image.color.permute(1, 2, 0)[image.solid] for image in images])
        directions, radius, size = _sphere(views, MOST)
        positions = radius * directions
        return Dome(positions, size, (self.sharpness * normalize(positions) @ seen.T).softmax(1) @ colors)


def _sphere(views: list[View], most: int) -> tuple[Tensor, float, float]:
    """Directions on a Fibonacci spiral, the radius, and the size of a splat."""
    count, radius = max(min(most, MOST), 1), RADIUS * capture_radius([view.camera for view in views])
    numbers = torch.arange(count) + 0.5
    heights, angles = 1 - 2 * numbers / count, math.pi * (3 - math.sqrt(5)) * numbers
    across = (1 - heights.square()).sqrt()
    directions = torch.stack([across * angles.cos(), across * angles.sin(), heights], 1)
    return directions, radius, WIDTH * radius * math.sqrt(4 * math.pi / count)
