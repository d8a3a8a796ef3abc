"""A photo or a render, with its plain regions. Those show no parallax, so their depth is a guess."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from recon.data.camera import Camera, fitted
from recon.field.protocol import Color, Field

SIDE = 400  # of a picture, at most
BLUR = 0.8  # pixels
PLAIN = 0.008  # the most that a channel changes from one pixel to the next
SMALLEST = 12  # pixels of a region
RIM = 2  # pixels between a plain region and the edge that ends it
BORDER = 0.15  # a region with this share of the picture's border is a backdrop
OUTSIDE, RIM_OUTSIDE = 0.3, 0.5  # a region is background if more of it is, or more of its rim


@dataclass(frozen=True)
class Picture:
    camera: Camera
    color: Tensor  # (H, W, 3)
    regions: Tensor  # (H, W): the number of the pixel's plain region, or 0
    rims: Tensor  # (H, W) bool: the regions' outermost pixels, whose depth an edge does fix

    @classmethod
    def of(cls, camera: Camera, color: Tensor) -> Self:
        regions, _ = plain_regions(color.numpy(), BLUR, PLAIN)
        regions[np.bincount(regions.ravel())[regions] < SMALLEST] = 0
        gaps, nearest = ndimage.distance_transform_edt(regions == 0, return_indices=True)
        # A pixel of the rim joins the region while it is nearer to that colour than to the one beyond.
        change = np.abs(color.numpy() - color.numpy()[tuple(nearest)]).max(2)
        joins = (gaps <= RIM + 1) & (change <= ndimage.maximum_filter(change, 2 * RIM + 1) / 2)
        grown = torch.from_numpy(np.where(joins, regions[tuple(nearest)], 0)).long()
        return cls(camera, color, grown, torch.from_numpy(joins & (gaps > 0)))

    @classmethod
    def rendered(cls, field: Field, camera: Camera, background: Color) -> Self:
        """From a training camera a field looks like the photo, which then need not be at hand."""
        camera = fitted(camera, SIDE)
        return cls.of(camera, field.render(camera, background).color.cpu())

    @property
    def backdrop(self) -> Tensor:
        """(H, W) bool: the plain regions that run far along the border."""
        regions, border = self.regions, border_of(self.regions)
        shares = border.bincount(minlength=int(regions.max()) + 1) / len(border)
        return (regions > 0) & (shares > BORDER)[regions]

    def snapped(self, mask: Tensor) -> Tensor:
        """The mask, with each plain region wholly in it or wholly out."""
        inside = self._counts(~mask) <= OUTSIDE * self._counts(torch.ones_like(mask))
        inside &= self._counts(self.rims & ~mask) <= RIM_OUTSIDE * self._counts(self.rims)
        return torch.where(self.regions > 0, inside[self.regions], mask) & ~self.backdrop

    def _counts(self, mask: Tensor) -> Tensor:
        """Of its pixels in each region."""
        return self.regions.flatten().bincount(mask.flatten().float())


def plain_regions(color: np.ndarray, blur: float, plain: float) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) each: the number of a pixel's plain region or 0, and the steepest slope of its channels."""
    slopes = ndimage.gaussian_gradient_magnitude(color, blur, axes=(0, 1)).max(2)
    return ndimage.label(slopes < plain)[0], slopes


def border_of(image: Tensor) -> Tensor:
    return torch.cat([image[0], image[-1], image[:, 0], image[:, -1]])


def surface_of(field: Field, camera: Camera) -> tuple[Tensor, Tensor]:
    """Where each pixel ends (H, W, 3), and whether it meets a surface (H, W)."""
    depth, (origins, directions) = field.render_surface(camera).depth.cpu(), camera.rays()
    return origins + depth[..., None] * directions, depth > 0
