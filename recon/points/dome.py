"""A sky as Gaussians, so that every export and viewer has it."""

import math

import torch
from torch import Tensor

from recon.background.sky import sky_colors
from recon.data.normalise import capture_radius
from recon.data.scene import View
from recon.points.gaussians import SH_0, Gaussians

MOST = 400
RADIUS = 20.0  # in the capture's radii
WIDTH = 0.8  # of the spacing


def dome(sky: Tensor, views: list[View], most: int = MOST) -> Gaussians:
    """On a Fibonacci spiral."""
    count, radius = max(min(most, MOST), 1), RADIUS * capture_radius([view.camera for view in views])
    numbers = torch.arange(count) + 0.5
    heights, angles = 1 - 2 * numbers / count, math.pi * (3 - math.sqrt(5)) * numbers
    across = (1 - heights.square()).sqrt()
    directions = torch.stack([across * angles.cos(), across * angles.sin(), heights], 1)
    return Gaussians(
        means=radius * directions,
        log_scales=torch.full((count, 3), math.log(WIDTH * radius * math.sqrt(4 * math.pi / count))),
        quaternions=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        opacity_logits=torch.full((count, 1), 4.0),
        sh_dc=(sky_colors(sky, directions) - 0.5) / SH_0,
        sh_rest=torch.zeros(count, 3, 15),
    )
