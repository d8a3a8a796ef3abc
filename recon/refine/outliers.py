"""Finds what a photo shows and neither a sketch of the scene nor the neighbouring photos do."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median

import numpy as np
import torch
from scipy.ndimage import binary_dilation
from torch import Tensor
from torch.nn.functional import avg_pool2d

from recon.data.camera import Camera
from recon.data.scene import Photo, View
from recon.field.protocol import Field
from recon.refine.corners import sampled
from recon.refine.neighbours import nearest_others
from recon.refine.recipe import RECIPE


def find_outliers(field: Field, views: list[View], numbers: Sequence[int]) -> list[Tensor]:
    """A mask for each of the views with these numbers."""
    cameras = [view.camera for view in views]
    nearest = nearest_others(cameras, RECIPE.witness_ranks)
    planes = cache(lambda number: _planes(views[number].photo()))
    errors, typical = [], []
    for number in numbers:
        camera, own = cameras[number], planes(number)
        rendering = field.render(camera, (0.5, 0.5, 0.5))
        alpha, depth = rendering.alpha.cpu(), rendering.depth.cpu()
        error = (rendering.color.cpu().permute(2, 0, 1) - own[:3]).abs().amax(0)
        if own[3].min() < 1:
            error = error.maximum(own[3] - alpha)
        typical.append(float(error.median()))

        # A highlight, or a corner that the sketch has wrong, is in the neighbouring photos too.
        origins, directions = camera.rays()
        places = origins + directions * torch.where(alpha > 0.5, depth, 1)[..., None]
        seen = [_seen_at(places, cameras[other], planes(other)) for other in nearest[number]]
        doubt = (torch.stack(seen) - own).abs().amax(1).nan_to_num(math.inf).amin(0)
        errors.append(torch.stack([error, doubt.nan_to_num(posinf=0)]))
    tolerance = max(RECIPE.outlier_error, RECIPE.outlier_factor * median(typical))
    return [_wide_patches(error, tolerance) for error in errors]


def _planes(photo: Photo) -> Tensor:
    """(4, H, W): colour over grey, and alpha."""
    color = photo.composite((0.5, 0.5, 0.5)).permute(2, 0, 1)
    alpha = photo.pixels[None, ..., 3] / 255 if photo.pixels.shape[2] == 4 else torch.ones_like(color[:1])
    return torch.cat([color, alpha])


def _seen_at(places: Tensor, camera: Camera, planes: Tensor) -> Tensor:
    """A photo's planes at (H, W, 3) places in the world, and NaN where it does not show them."""
    pixels, depths = camera.project(places)
    inside = (depths > 0) & ((pixels > 0) & (pixels < torch.tensor([camera.width, camera.height]))).all(2)
    return sampled(planes, pixels).masked_fill_(~inside, math.nan)


def _wide_patches(errors: Tensor, tolerance: float) -> Tensor:
    """(H, W) bool: patches that are wrong nearly throughout. Detail yet to be learnt is thin or speckled.

    `errors` (2, H, W) are against the sketch, and against the neighbouring photo that agrees best.
    """
    radius = max(round(min(errors.shape[1:]) / RECIPE.outlier_fineness), 1)
    patches = _mean_within((errors > tolerance).all(0, True).float(), radius) > 0.9
    if patches.any():
        for share, least, reach in ((1, 0.85, min(errors.shape[1:])), (0.5, 0.6, 2 * radius)):
            wrong = _mean_within((errors[:1] > share * tolerance).float(), 1) > least
            patches = _dilated(patches, reach, within=wrong)
    return _dilated(patches, 1)[0]


def _dilated(mask: Tensor, steps: int, within: Tensor | None = None) -> Tensor:
    allowed = None if within is None else within[0].numpy()
    return torch.from_numpy(binary_dilation(mask[0].numpy(), np.ones((3, 3)), steps, allowed))[None]


def _mean_within(image: Tensor, radius: int) -> Tensor:
    return avg_pool2d(image, 2 * radius + 1, 1, radius, count_include_pad=False)
