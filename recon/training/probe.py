"""Cheap looks at a field in training: a lattice of some photos' pixels, each as a full-size render has it."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recon.calibration.corrections import as_photographed, scored_photo
from recon.data.camera import Camera
from recon.data.parallel import in_parallel
from recon.data.scene import Photo, View
from recon.field.protocol import Color, Field, Rendering
from recon.training.metrics import psnr


@dataclass(frozen=True)
class Probe:
    view: View
    camera: Camera  # whose pixels are the lattice
    stride: int
    photo: Photo

    @classmethod
    def of(cls, view: View, pixels: int) -> Self:
        """Of about that many pixels, or all."""
        camera, photo = view.camera, scored_photo(view)
        stride = round(math.sqrt(camera.width * camera.height / pixels))
        stride = max(1, min(stride, camera.width, camera.height))
        first = (stride - 1) // 2
        kept, ignore = (
            None if image is None else image[first::stride, first::stride].contiguous()
            for image in (photo.pixels, photo.ignore)
        )
        assert kept is not None
        cx, cy = ((centre - first - 0.5) / stride + 0.5 for centre in (camera.cx, camera.cy))
        height, width = kept.shape[:2]
        lattice = Camera(
            width,
            height,
            camera.fx / stride,
            camera.fy / stride,
            cx,
            cy,
            camera.world_from_camera,
            camera.lens,
        )
        return cls(view, lattice, stride, Photo(kept, ignore))

    @torch.no_grad()
    def look(self, field: Field, background: Color) -> tuple[Rendering, Tensor, float]:
        """The rendering, the target and their PSNR."""
        rendering = field.render(self.camera, background, self.stride)
        rendering = as_photographed(rendering, self.view, background)
        device = rendering.color.device
        target = self.photo.composite(background).to(device)
        ignore = None if self.photo.ignore is None else self.photo.ignore.to(device)
        return rendering, target, psnr(rendering.color.clamp(0, 1), target, ignore)


def spread_probes(views: list[View], count: int, pixels: int) -> list[Probe]:
    """From the middles of equal parts of the list."""
    count = min(count, len(views))
    chosen = (views[(2 * part + 1) * len(views) // (2 * count)] for part in range(count))
    return list(in_parallel(lambda view: Probe.of(view, pixels), chosen))
