"""What each step trains on: a view, at a size that rises as the run goes, over a background."""

import math
from dataclasses import replace
from functools import lru_cache

import torch

from recon.data.camera import Camera
from recon.field.backdrop import Backdrop
from recon.field.batch import ImageBatch
from recon.field.image_loss import make_target
from recon.field.protocol import Job
from recon.field.sampling import generator_for, shuffled_index
from recon.field.transfers import DevicePhotos
from recon.kernels.workspace import Workspace
from recon.points.recipe import Recipe
from recon.points.settings import PointSettings
from recon.points.splats import screen_blur


class ImageBatches:
    def __init__(self, job: Job, settings: PointSettings, recipe: Recipe) -> None:
        self._job, self._blur = job, screen_blur(settings.antialiased)
        self._photos = DevicePhotos(job.device)
        self.backdrop = Backdrop(job, recipe.random_background_until)
        cameras = [view.camera for view in job.scene.train]
        self.side = math.sqrt(sum(camera.width * camera.height for camera in cameras) / len(cameras))
        self._most_stride = (
            min(min(camera.width, camera.height) for camera in cameras) if settings.coarse_to_fine else 1
        )

    def take(self, number: int, progress: float, recipe: Recipe, workspace: Workspace) -> ImageBatch:
        job = self._job
        index = shuffled_index(job.seed, number, len(job.scene.train))
        view, generator = job.scene.train[index], generator_for(job.seed, "batch", number)
        photo, stride = self._photos.get(view), self._stride(progress, recipe)
        background = self.backdrop.behind_image(progress, generator)
        pixels, ignore = photo.pixels, None if photo.ignore is None else photo.ignore[None]

        if progress < recipe.sharp_from or stride == 1:
            camera, first, blur = _averaged(view.camera, stride), (stride / 2, stride / 2), self._blur
            ignore = None if ignore is None else torch.max_pool2d(ignore.float(), stride) > 0
            target = make_target(pixels, stride, background, workspace)
        else:
            left, top = (int(share * stride) for share in torch.rand(2, generator=generator).tolist())
            camera, first, blur = (
                _strided(view.camera, stride, left, top),
                (left + 0.5, top + 0.5),
                self._blur / stride**2,
            )
            ignore = None if ignore is None else ignore[:, top::stride, left::stride]
            target = make_target(pixels[top::stride, left::stride].contiguous(), 1, background, workspace)
        return ImageBatch(index, camera, target, ignore, background, stride, first, blur)

    def _stride(self, progress: float, recipe: Recipe) -> int:
        risen = min(progress / recipe.full_size_at, 1) ** recipe.size_power
        first = min(max(self.side / recipe.first_side, 1), self._most_stride)
        return max(math.ceil(first ** (1 - risen) - 0.001), 1)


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
