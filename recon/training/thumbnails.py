"""A few bytes of each training photo, by which a resumed run knows that it is the same."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from recon.data.parallel import in_parallel
from recon.data.scene import View

SHAPE = (5, 8, 8)  # red, green and blue over black, alpha, and the share that is ignored
TOLERANCE = 2  # of 255. A checksum would refuse the same files under another machine's JPEG decoder.
_LATTICE = 128  # pixels looked at along the shorter side, at least


def thumbnails(views: Sequence[View]) -> Tensor:
    """(views, *SHAPE) uint8."""
    made = tqdm(in_parallel(_thumbnail, views), "Reading photos", len(views), False, disable=None, delay=1)
    return torch.from_numpy(np.stack(list(made)))


def differ(first: Tensor, second: Tensor) -> bool:
    return bool((first.int() - second.int()).abs().max() > TOLERANCE)


def _thumbnail(view: View) -> np.ndarray:
    photo = view.photo()
    every = slice(None, None, max(1, min(photo.pixels.shape[:2]) // _LATTICE))
    pixels = Image.fromarray(photo.pixels.numpy()[every, every]).convert("RGBA").convert("RGBa")
    ignored = Image.new("L", pixels.size)
    if photo.ignore is not None:
        ignored = Image.fromarray(photo.ignore.numpy()[every, every]).convert("L")
    return np.array([plane.resize(SHAPE[1:], Image.Resampling.BOX) for plane in (*pixels.split(), ignored)])
