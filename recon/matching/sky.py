"""Finds the sky in a photo. It has nothing to match, and would be given the depth of the roofs beside it."""

import torch
from scipy import ndimage
from torch import Tensor

from recon.matching.images import StereoImage, window_moments

MOST_VARIANCE = 1e-4
LEAST_BLUE = 0.6
MOST_WARMTH = 0.02  # red less blue
TOP_SHARE = 0.25  # of the photo's range of heights


def sky_of(image: StereoImage, up: Tensor) -> Tensor:
    """(H, W) bool: blank, white or blue regions above the horizon that reach the top of the photo."""
    rise, (red, _, blue) = image.directions @ up, image.color
    blank = window_moments(image.grey[None], 1)[1][0] < MOST_VARIANCE
    blank &= image.solid & (rise > 0) & (blue > LEAST_BLUE) & (red - blue < MOST_WARMTH)
    top = blank & (rise > rise.max().lerp(rise.min(), TOP_SHARE))
    top[1:-1, 1:-1] = False
    return torch.from_numpy(ndimage.binary_propagation(top.numpy(), mask=blank.numpy()))
