"""Bounds on the size and shape of Gaussians."""

import math

import torch
from torch import Tensor

from recon.data.scene import View
from recon.field.sampling import spread_views


def camera_distances(means: Tensor, views: list[View]) -> Tensor:
    """(N, 1): how far each point is from the nearest of up to 32 cameras."""
    cameras = means.new_tensor([view.camera.position.tolist() for view in spread_views(views, 32)])
    return torch.cat([torch.cdist(run, cameras).amin(1, keepdim=True) for run in means.split(1 << 15)])


def shorten_needles(log_scales: Tensor, most_ratio: float) -> None:
    """No longest axis stays over `most_ratio` times the second. A disc may be as flat as it likes."""
    first, second, third = log_scales.split(1, 1)
    middle = third.clamp(torch.minimum(first, second), torch.maximum(first, second))
    log_scales.clamp_(max=middle.add_(math.log(most_ratio)))
