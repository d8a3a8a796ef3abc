"""Photos as matching wants them: small, cropped to their subject, and through a pinhole."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from recon.data.camera import Camera, Lens
from recon.data.scene import View

CROP_MARGIN = 0.02  # of the photo's side


@dataclass(frozen=True, eq=False)
class StereoImage:
    camera: Camera
    color: Tensor  # (3, H, W)
    solid: Tensor  # (H, W) bool: neither transparent nor ignored
    empty: Tensor  # (H, W) bool: transparent
    grey: Tensor  # (H, W): over black, less a half

    @property
    def origin(self) -> np.ndarray:
        return self.camera.position

    @cached_property
    def directions(self) -> Tensor:
        return self.camera.rays()[1]

    def positions(self, inverse_depths: Tensor) -> Tensor:
        return inverse_depths.new_tensor(self.origin) + self.directions / inverse_depths[..., None]

    def locate(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`find`, for points anywhere."""
        return self.find(np.zeros(3), positions, torch.ones_like(positions[..., 0]))

    def find(
        self, origin: np.ndarray, directions: Tensor, inverse_depths: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Where points on another camera's rays lie in this picture, from −1 to 1; whether that is inside it;
        and their inverse depths from here."""
        camera = self.camera
        across = 2 * camera.fx / camera.width, 0, 2 * camera.cx / camera.width - 1
        down = 0, 2 * camera.fy / camera.height, 2 * camera.cy / camera.height - 1
        matrix = np.array([across, down, (0, 0, 1)]) @ camera.camera_from_world[:3, :3]
        along = (directions @ directions.new_tensor(matrix.T)).movedim(-1, 0).contiguous()
        shifts = (matrix @ (origin - camera.position)).tolist()
        x, y, z = (
            torch.add(ray, inverse_depths, alpha=shift) for ray, shift in zip(along, shifts, strict=True)
        )
        x, y = x.div_(z.clamp_(min=1e-6)), y.div_(z)
        return torch.stack([x, y], -1), torch.maximum(x.abs(), y.abs()) < 1, inverse_depths / z


def stereo_image(view: View, side: float) -> StereoImage:
    """About `side`² pixels, and no more than the photo has."""
    camera, photo = view.camera, view.photo()
    planes = photo.pixels.permute(2, 0, 1) / 255
    alpha = planes[3:] if len(planes) == 4 else torch.ones_like(planes[:1])
    known = torch.ones_like(alpha) if photo.ignore is None else ~photo.ignore[None]
    planes = torch.cat([planes[:3] * alpha, alpha, 1 - alpha]) * known

    (top, bottom), (left, right) = (_extent(planes[3].amax(axis) > 0) for axis in (1, 0))
    shrink = min(side / math.sqrt((right - left) * (bottom - top)), 1)
    size = math.ceil(shrink * (bottom - top)), math.ceil(shrink * (right - left))
    planes = interpolate(planes[None, :, top:bottom, left:right], size, mode="bilinear", antialias=True)[0]
    camera = camera.cropped(left, top, right - left, bottom - top).resized(size[1], size[0])

    pinhole = replace(camera, lens=Lens())
    places = camera.project(torch.add(*pinhole.rays()))[0] / torch.tensor(size[::-1]) * 2 - 1
    planes = sample(planes, places) * (places.abs().amax(2) < 1)
    color, (solid, empty) = planes[:3], planes[3:]
    return StereoImage(pinhole, color / solid.clamp(min=1e-3), solid > 0.5, empty > 0.9, color.mean(0) - 0.5)


def _extent(used: Tensor) -> tuple[int, int]:
    places, margin = used.nonzero()[:, 0], math.ceil(CROP_MARGIN * len(used))
    if not len(places):
        return 0, len(used)
    return max(int(places[0]) - margin, 0), min(int(places[-1]) + 1 + margin, len(used))


def sample(planes: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """(C, H, W) at (..., 2) places from −1 to 1, as (C, ...)."""
    found = grid_sample(planes[None], places.reshape(1, 1, -1, 2), mode, "border", align_corners=False)
    return found.view(len(planes), *places.shape[:-1])


def window_means(planes: Tensor, radius: int) -> Tensor:
    """Of (C, H, W). Sums of shifted copies are several times as fast as `avg_pool2d`."""
    total = pad(planes, (radius,) * 4, mode="replicate")
    for axis in (1, 2):
        first, second, *rest = (total.narrow(axis, k, planes.shape[axis]) for k in range(2 * radius + 1))
        total = first + second
        for shifted in rest:
            total += shifted
    return total.div_((2 * radius + 1) ** 2)


def window_moments(planes: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Means and variances."""
    means = window_means(planes, radius)
    return means, window_means(planes.square(), radius).addcmul_(means, means, value=-1)
