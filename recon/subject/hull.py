"""What the cameras and their silhouettes say about places in space."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from recon.data.camera import Camera

SLACK = 2  # pixels by which a silhouette may be off
DISSENT = 0.2  # the share of views that may be wrong about a place, or have something in front of it


@dataclass(frozen=True)
class Hull:
    """A visual hull that a few views cannot carve."""

    cameras: list[Camera]
    gaps: list[Tensor]  # (H, W): each pixel's distance from its view's silhouette

    @classmethod
    def of(cls, cameras: Sequence[Camera], masks: Sequence[Tensor]) -> Self:
        sized = [camera.resized(*mask.shape[::-1]) for camera, mask in zip(cameras, masks, strict=True)]
        return cls(sized, [gaps_to(mask) for mask in masks])

    def contains(self, places: Tensor, slack: float, dissent: float = DISSENT) -> Tensor:
        """(N,) bool. `slack` is in the silhouettes' pixels."""
        views, against = torch.zeros(2, len(places))
        for camera, gaps in zip(self.cameras, self.gaps, strict=True):
            pixels, depths = camera.project(places)
            shown = camera.contains(pixels) & (depths > 0)
            columns, rows = pixels.where(shown[:, None], 0).long().unbind(1)
            views += shown
            against += shown & (gaps[rows, columns] > slack)
        return (views > 0) & (against <= dissent * views)


def gaps_to(mask: Tensor) -> Tensor:
    """(H, W): the distance to the nearest true pixel."""
    gaps = distance_transform_edt(~mask.numpy()) if mask.any() else np.full(mask.shape, np.inf)
    return torch.from_numpy(gaps).float()


def framed_shares(places: Tensor, cameras: Sequence[Camera], part: float = 1) -> Tensor:
    """(N,): the share of cameras that have each place, hidden or not, in that middle part of their view."""
    counts = torch.zeros(len(places))
    for camera in cameras:
        pixels, depths = camera.project(places)
        offsets = 2 * pixels / pixels.new_tensor([camera.width, camera.height]) - 1
        counts += (depths > 0) & (offsets.abs() < part).all(1)
    return counts / len(cameras)
