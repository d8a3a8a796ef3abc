"""Finds what a photo shows and the others do not: what a small, plain cloud fitted to all of them lacks."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean, median

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from recon.data.camera import Camera
from recon.data.scene import Photo, View
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Field, Job
from recon.field.sampling import generator_for
from recon.points import PointLearner, PointSettings
from recon.points.recipe import Recipe
from recon.refine.corners import sampled
from recon.refine.corrections import Corrections
from recon.refine.neighbours import nearest_others
from recon.refine.recipe import RECIPE, Sketch
from recon.refine.shrinking import shrunken

log = logging.getLogger(__name__)


def find_outliers(job: Job, corrections: Corrections, insist: bool) -> dict[str, Tensor]:
    """Each sketch starts afresh, on larger photos, without what the one before has found."""
    for number, sketch in enumerate(RECIPE.sketches):
        scene = corrections.applied(
            replace(job.scene, train=[shrunken(v, sketch.side) for v in job.scene.train])
        )
        views = [View.from_photo(v.name, v.camera, v.photo(), v.depth_range) for v in scene.train]
        field = _sketched(replace(job, scene=replace(scene, train=views)), sketch)
        if number == 0 and not insist:
            sample = torch.randperm(len(views), generator=generator_for(job.seed, "outliers"))[:32].tolist()
            share = fmean(mask.float().mean() for mask in _outliers(field, views, job, sample))
            log.debug("Outliers cover %.4f of the photos", share)
            if share < RECIPE.least_outliers:
                return {}
            log.info("Looking for what only some photos show")
        masks = zip(views, _outliers(field, views, job, range(len(views))), strict=True)
        corrections = replace(corrections, outliers={view.name: mask for view, mask in masks if mask.any()})
        log.debug(
            "Outliers cover %.4f", sum(m.float().mean() for m in corrections.outliers.values()) / len(views)
        )
    return corrections.outliers


def _sketched(job: Job, sketch: Sketch) -> Field:
    """Too few points, and of one colour from all sides, to imitate any one photo."""
    job = Job(job.scene, job.background, job.device, job.seed, sketch.steps, optimizer=OptimizerSettings())
    settings = PointSettings(sh_degree=0, coarse_to_fine=False, ssim_weight=0, max_points=sketch.points)
    learner = PointLearner(
        settings, job, recipe=replace(Recipe(), interval=sketch.steps // 10, initial_size=1.0)
    )
    for step in range(sketch.steps):
        learner.step(step, step / sketch.steps)
    return learner.field


def _outliers(field: Field, views: list[View], job: Job, numbers: Sequence[int]) -> list[Tensor]:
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
    cores = (_mean_within((errors > tolerance).all(0, True).float(), radius) > 0.9).float()
    likely, grown = _mean_within((errors[:1] > tolerance / 2).float(), 1) > 0.6, cores
    for _ in range(2 * radius if cores.any() else 0):
        grown = max_pool2d(grown, 3, 1, 1) * likely
    return max_pool2d(grown.maximum(cores), 3, 1, 1)[0] > 0


def _mean_within(image: Tensor, radius: int) -> Tensor:
    return avg_pool2d(image, 2 * radius + 1, 1, radius, count_include_pad=False)
