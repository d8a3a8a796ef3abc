"""Small copies of views."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_max_pool2d

from recon.data.parallel import in_parallel
from recon.data.scene import Photo, View


def shrunken(view: View, side: int) -> View:
    """To at most `side`² pixels. The size follows from the photo's file, whatever `scene.downscale` is."""
    whole = view.original or view
    scale = min(side / math.sqrt(whole.camera.width * whole.camera.height), 1)
    width, height = (max(round(scale * length), 1) for length in (whole.camera.width, whole.camera.height))
    photo = (view if view.camera.width >= width else whole).photo()
    image = Image.fromarray(photo.pixels.numpy()).resize((width, height), Image.Resampling.HAMMING)
    ignore = (
        None
        if photo.ignore is None
        else adaptive_max_pool2d(photo.ignore[None].float(), (height, width))[0] > 0
    )
    small = Photo(torch.from_numpy(np.array(image)), ignore)
    return View.from_photo(view.name, view.camera.resized(width, height), small, view.depth_range)


def all_shrunken(views: Sequence[View], side: int) -> list[View]:
    return list(in_parallel(lambda view: shrunken(view, side), views))
