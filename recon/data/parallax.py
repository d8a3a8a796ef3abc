"""Rough depths from the photos alone, for a capture that has no points and is no orbit."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, grid_sample

from recon.data.camera import Camera
from recon.data.capture import Shot
from recon.data.normalise import DepthRange, converge
from recon.data.photos import load_photo
from recon.data.scene import Photo

SIDE, PATCH = 56, 8  # pixels
MEASURED_VIEWS = 7
RANKS = 0, 2, 8, 26, 80, 242  # of the neighbours that are tried, until one is far enough away
ALIKE = math.cos(math.radians(30))  # the optical axes of neighbours
LEAST_SHIFT = 3  # pixels
LEAST_LIKENESS, CLEARNESS = 0.8, 0.6  # a correlation; the best match's cost over that of any other depth
LEAST_MATCHED = 0.1  # of a photo's patches


class Matches(NamedTuple):
    positions: Tensor  # (N, 3) float64
    colors: Tensor
    depths: Tensor


class Parallax:
    """`photo` gives the photo of a camera by its number, at any size."""

    def __init__(self, cameras: Sequence[Camera], photo: Callable[[int], Photo]) -> None:
        self._cameras, self._photo = [_small(camera) for camera in cameras], photo
        self._axes = np.array([camera.world_from_camera[:3, 2] for camera in cameras])
        self._tree = KDTree([camera.position for camera in cameras])

    def matches(self, number: int) -> Matches | None:
        """The patches of a photo that a neighbour shows at one clear depth, if enough do."""
        camera, image = self._cameras[number], self._image(number)
        count = min(2 * RANKS[-1], len(self._cameras))
        distances, others = self._tree.query(camera.position, range(1, count + 1))
        others = others[(distances > 0) & (self._axes[others] @ self._axes[number] > ALIKE)]
        # Two at a time, which on a line are one to each side, as either shows only part of the photo.
        for pair in (others[rank : rank + 2] for rank in RANKS if rank < len(others)):
            baseline = float(np.linalg.norm(self._cameras[pair[-1]].position - camera.position))
            shifts = torch.arange(SIDE, dtype=torch.float64).clamp(min=1e-3)
            depths = baseline * camera.fx / shifts
            each = [_costs(camera, image, self._cameras[other], self._image(other), depths) for other in pair]
            costs = torch.stack(each).amin(0)
            cost, best = costs.min(0)
            rival = costs.where((shifts[:, None, None] - best).abs() >= LEAST_SHIFT, 2).amin(0)
            clear = (cost < 1 - LEAST_LIKENESS) & (cost < CLEARNESS * rival) & (best >= LEAST_SHIFT)
            unmoved = (cost < 1 - LEAST_LIKENESS) & (best < LEAST_SHIFT)
            if int(clear.sum()) > max(LEAST_MATCHED * clear.numel(), int(unmoved.sum())):
                pixels = _patch_means(camera.pixel_centres().permute(2, 0, 1)).permute(1, 2, 0)[clear]
                found, colors = depths[best[clear]], _patch_means(image).permute(1, 2, 0)[clear]
                return Matches(_positions(camera, pixels, found), colors, found)
        return None

    def _image(self, number: int) -> Tensor:
        """(3, H, W). What is transparent or ignored is NaN."""
        camera, photo = self._cameras[number], self._photo(number)
        hidden = (photo.pixels[..., 3:] < 128).any(2)
        hidden = hidden if photo.ignore is None else hidden | photo.ignore
        colors = (photo.pixels[..., :3] / 255).masked_fill(hidden[..., None], torch.nan)
        return adaptive_avg_pool2d(colors.permute(2, 0, 1), (camera.height, camera.width))


def ranges_in_photos(shots: list[Shot]) -> list[DepthRange | None]:
    """For a few of the photos. An orbit needs none, as its cameras show where its subject is."""
    cameras = [shot.camera for shot in shots]
    if converge(cameras):
        return []
    parallax = Parallax(cameras, lambda number: load_photo(shots[number], _small(cameras[number])))
    found = map(parallax.matches, range(0, len(shots), math.ceil(len(shots) / MEASURED_VIEWS)))
    return [(float(m.depths.quantile(0.15)), float(m.depths.quantile(0.85))) for m in found if m]


def _small(camera: Camera) -> Camera:
    factor = SIDE / math.sqrt(camera.width * camera.height)
    return camera.resized(*(max(round(factor * side), PATCH) for side in (camera.width, camera.height)))


def _positions(camera: Camera, pixels: Tensor, depths: Tensor) -> Tensor:
    pose = torch.from_numpy(camera.world_from_camera)
    return pose[:3, 3] + camera.directions(pixels.double()) @ pose[:3, :3].T * depths[..., None]


def _patch_means(planes: Tensor) -> Tensor:
    return avg_pool2d(planes, PATCH, PATCH // 2)


def _costs(camera: Camera, image: Tensor, other: Camera, other_image: Tensor, depths: Tensor) -> Tensor:
    """(depths, h, w): 1 less the correlation of each patch with what the other photo shows at that depth."""
    pixels, ahead = other.project(_positions(camera, camera.pixel_centres(), depths[:, None, None]))
    places = (2 * pixels / pixels.new_tensor([other.width, other.height]) - 1).float()
    theirs = grid_sample(other_image.expand(len(depths), -1, -1, -1), places, "bilinear", "border", False)
    theirs = theirs.where((other.contains(pixels) & (ahead > 0))[:, None], torch.nan)

    def covariance(one: Tensor, another: Tensor) -> Tensor:
        return (_patch_means(one * another) - _patch_means(one) * _patch_means(another)).sum(-3)

    spreads = (covariance(image, image) + 1e-4) * (covariance(theirs, theirs) + 1e-4)
    return (1 - covariance(image, theirs) / spreads.sqrt()).nan_to_num(2)
