"""Small copies of views."""

import math

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import max_pool2d

from recon.data.scene import Photo, View


def shrunken(view: View, side: int) -> View:
    """Averaged over squares, to at most `side`² pixels. Its photo is made anew at each call."""
    camera = view.camera
    factor = min(math.ceil(math.sqrt(camera.width * camera.height) / side), camera.width, camera.height)
    width, height = camera.width // factor, camera.height // factor
    small = camera.cropped(0, 0, width * factor, height * factor).resized(width, height)
    return View(view.name, small, lambda: _averaged(view.photo(), factor), view.depth_range)


def _averaged(photo: Photo, factor: int) -> Photo:
    if factor == 1:
        return photo
    height, width = (side // factor * factor for side in photo.pixels.shape[:2])
    image = Image.fromarray(photo.pixels.numpy()).reduce(factor, (0, 0, width, height))  # weighted by alpha
    ignore = None if photo.ignore is None else max_pool2d(photo.ignore[None].float(), factor)[0] > 0
    return Photo(torch.from_numpy(np.array(image)), ignore)
