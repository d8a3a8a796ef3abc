"""What lies behind the scene in the photos, which decides the background to train against."""

import statistics
from typing import Literal

import torch

from recon.data.scene import Photo, Scene
from recon.field.protocol import Color
from recon.field.sampling import spread_views

Backdrop = Literal["transparent", "plain", "none"]


def backdrop_of(scene: Scene, background: Color) -> Backdrop:
    """An object has alpha around it, or the plain background colour. Other scenes fill their photos.

    Unless the backdrop is plain, training can use random backgrounds, which no colour of fog can imitate.
    """
    photos = [view.photo() for view in spread_views(scene.train, 8)]
    if statistics.mean(_clear_border(photo, background) for photo in photos) < 0.6:
        return "none"
    return "transparent" if any(photo.pixels.shape[2] == 4 for photo in photos) else "plain"


def _clear_border(photo: Photo, background: Color) -> float:
    """The share of a photo's outermost pixels that show only background."""
    pixels = photo.pixels
    border = torch.cat([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]) / 255
    if border.shape[1] == 4:
        return float((border[:, 3] < 0.05).float().mean())
    return float(((border - torch.tensor(background)).abs().amax(1) < 0.02).float().mean())
