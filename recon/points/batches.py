"""What each step trains on: a view, at a size that rises as the run goes, over a background."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.field.backdrop import backdrop_of
from recon.field.protocol import Color, Job
from recon.field.sampling import generator_for, shuffled_index
from recon.field.transfers import DevicePhotos
from recon.kernels.workspace import Workspace
from recon.points.loss import make_target
from recon.points.recipe import Recipe
from recon.points.splats import BLUR


@dataclass(frozen=True)
class Lesson:
    camera: Camera
    target: Tensor  # (3, H, W)
    ignore: Tensor | None  # (1, H, W)
    background: Color
    blur: float


class Lessons:
    def __init__(self, job: Job, coarse_to_fine: bool, recipe: Recipe) -> None:
        self._job, self._recipe = job, recipe
        self._photos = DevicePhotos(job.device)
        self._backdrop = backdrop_of(job.scene, job.background)
        cameras = [view.camera for view in job.scene.train]
        self.side = math.sqrt(sum(camera.width * camera.height for camera in cameras) / len(cameras))
        narrowest = min(min(camera.width, camera.height) for camera in cameras)
        self._first_factor = min(max(self.side / recipe.first_side, 1), narrowest) if coarse_to_fine else 1

    def take(self, batch: int, progress: float, workspace: Workspace) -> Lesson:
        job, recipe = self._job, self._recipe
        view = job.scene.train[shuffled_index(job.seed, batch, len(job.scene.train))]
        photo, factor = self._photos.get(view), self._factor(progress)
        red, green, blue, across, down = torch.rand(
            5, generator=generator_for(job.seed, "lesson", batch)
        ).tolist()
        random_until = {"plain": 0, "transparent": recipe.random_background_until, "none": 1}[self._backdrop]
        background = (red, green, blue) if progress < random_until else job.background
        pixels, ignore = photo.pixels, None if photo.ignore is None else photo.ignore[None]

        if progress < recipe.sharp_from or factor == 1:
            camera, blur = _averaged(view.camera, factor), BLUR
            ignore = None if ignore is None else torch.max_pool2d(ignore.float(), factor) > 0
        else:
            left, top = int(across * factor), int(down * factor)
            camera, blur = _strided(view.camera, factor, left, top), BLUR / factor**2
            pixels = pixels[top::factor, left::factor].contiguous()
            ignore = None if ignore is None else ignore[:, top::factor, left::factor]
            factor = 1
        return Lesson(camera, make_target(pixels, factor, background, workspace), ignore, background, blur)

    def _factor(self, progress: float) -> int:
        risen = min(progress / self._recipe.full_size_at, 1) ** self._recipe.size_power
        return max(math.ceil(self._first_factor ** (1 - risen) - 0.001), 1)


@lru_cache(maxsize=8192)
def _averaged(camera: Camera, factor: int) -> Camera:
    """The camera of `make_target`, which drops the rows and columns that do not fill a square."""
    width, height = camera.width // factor, camera.height // factor
    return camera.cropped(0, 0, width * factor, height * factor).resized(width, height)


@lru_cache(maxsize=8192)
def _strided(camera: Camera, stride: int, left: int, top: int) -> Camera:
    """The camera whose pixels are every `stride`-th of this one's, from (left, top)."""
    return replace(
        camera,
        width=math.ceil((camera.width - left) / stride),
        height=math.ceil((camera.height - top) / stride),
        fx=camera.fx / stride,
        fy=camera.fy / stride,
        cx=(camera.cx - left - 0.5) / stride + 0.5,
        cy=(camera.cy - top - 0.5) / stride + 0.5,
    )
