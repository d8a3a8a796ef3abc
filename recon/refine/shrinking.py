"""Small copies of views."""

import math

import torch
from torch.nn.functional import avg_pool2d, max_pool2d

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
    planes = photo.pixels[None].permute(0, 3, 1, 2).float()
    if planes.shape[1] == 4:
        planes[:, :3] *= planes[:, 3:]
    planes = avg_pool2d(planes, factor)
    if planes.shape[1] == 4:
        planes[:, :3] /= planes[:, 3:].clamp(min=1e-3)
    ignore = None if photo.ignore is None else max_pool2d(photo.ignore[None].float(), factor)[0] > 0
    return Photo(planes[0].permute(1, 2, 0).round().to(torch.uint8).contiguous(), ignore)
