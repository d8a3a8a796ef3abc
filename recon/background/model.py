"""What lies behind the scene in the photos, which decides the background to train against."""

import statistics
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from recon.background.open_sky import OpenSky
from recon.background.sky import fitted_sky
from recon.data.sampling import spread_views
from recon.data.scene import Photo, Scene
from recon.field.protocol import Color, Job
from recon.learning.few_photos import are_few

Kind = Literal["transparent", "plain", "sky", "none"]

CLEAR_BORDER = 0.6  # the share of the photos' borders that is transparent or plain around an object
CLEAR_ALPHA = 0.05
PLAIN_TOLERANCE = 0.02  # from the background's colour


class Background:
    """Unless the photos' background is plain, training uses random ones, which no fog can imitate.

    Photos with alpha get the run's own background from `transparent_until` on, as their viewers will.
    """

    def __init__(self, job: Job, transparent_until: float) -> None:
        self.kind, self._job = background_kind(job.scene, job.background), job
        self._random_until = {"plain": 0, "sky": 0, "transparent": transparent_until, "none": 1}[self.kind]
        sky = _sky_of(job.scene) if self.kind == "sky" else None
        self.sky = None if sky is None else sky.to(job.device)
        self._fixed = torch.tensor(job.background, device=job.device) if self.sky is None else self.sky

    @cached_property
    def has_gaps(self) -> bool:
        """Whether the scene fills its photos, and they are few enough to leave parts of it unseen."""
        return self.kind == "none" and are_few(self._job.scene.train)

    @cached_property
    def open_sky(self) -> OpenSky | None:
        return OpenSky(self._job.scene) if self.has_gaps else None

    def behind_image(self, progress: float, random_color: Color) -> Color:
        return random_color if progress < self._random_until else self._job.background

    def behind_rays(self, progress: float) -> Tensor | None:
        """A colour or a sky, or None while each ray is to have a random one."""
        return None if progress < self._random_until else self._fixed


def background_kind(scene: Scene, background: Color) -> Kind:
    """An object has alpha around it, the plain background colour, or a sky. Others fill their photos."""
    photos = [view.photo() for view in spread_views(scene.train, 8)]
    if statistics.mean(_clear_border(photo, background) for photo in photos) < CLEAR_BORDER:
        return "none" if _sky_of(scene) is None else "sky"
    return "transparent" if any(photo.pixels.shape[2] == 4 for photo in photos) else "plain"


def _sky_of(scene: Scene) -> Tensor | None:
    return fitted_sky(spread_views(scene.train, 32))


def _clear_border(photo: Photo, background: Color) -> float:
    """The share of a photo's outermost pixels that show only background."""
    pixels = photo.pixels
    border = torch.cat([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]) / 255
    if border.shape[1] == 4:
        return float((border[:, 3] < CLEAR_ALPHA).float().mean())
    return float(((border - torch.tensor(background)).abs().amax(1) < PLAIN_TOLERANCE).float().mean())
