"""First points: matched between few photos, or from a few seconds of the coarse voxel stage."""

import logging
import math
from dataclasses import replace

import torch
from torch import Tensor

from recon.data.scene import Points, View
from recon.field.backdrop import backdrop_of
from recon.field.coverage import are_few
from recon.field.optimizer import OptimizerSettings
from recon.field.protocol import Job
from recon.field.sampling import generator_for, spread_views
from recon.field.schedule import expected_batches
from recon.matching.points import matched_points
from recon.matching.recipe import Recipe as MatchingRecipe
from recon.points.initial import joined
from recon.voxel.coarse import CoarseSurface
from recon.voxel.recipe import Recipe

log = logging.getLogger(__name__)


def dense_points(job: Job) -> Points | None:
    """The scene's own points, and where photos are few, those that match between them."""
    scene, own, recipe = job.scene, job.scene.points, MatchingRecipe()
    has_enough = own is not None and (own.splat is not None or len(own) >= recipe.enough_points)
    if has_enough or len(scene.train) < 2 or not are_few(scene.train):
        return own
    side = math.sqrt(recipe.pixels * min(expected_batches(job, 0, 0) / recipe.full_run, 1) / len(scene.train))
    if side < recipe.least_side or backdrop_of(scene, job.background) in ("plain", "sky"):
        return own
    log.info("Matching %d photos for dense points", len(scene.train))
    if (matched := matched_points(scene, side, recipe)) is None:
        log.info("Too few of their pixels match")
        return own
    return matched if own is None else joined(own, matched)


def seed_points(job: Job) -> Points | None:
    """Points on the coarse surface, with the photos' colours and view counts as confidence; None if it
    is empty."""
    recipe = Recipe()
    views = spread_views(job.scene.train, recipe.seed_views)
    plain = replace(
        job, scene=replace(job.scene, train=views), optimizer=OptimizerSettings(), terms=(), refine=()
    )
    origins, directions, colors = map(
        torch.cat, zip(*(_rays(view, recipe.seed_side) for view in views), strict=True)
    )
    depths, alpha, rates = CoarseSurface(plain, recipe).hits(origins, directions)
    hit = (alpha > recipe.seed_alpha) & (rates > 0)
    if not hit.any():
        return None
    depths *= 1 + recipe.seed_spread * torch.randn(len(depths), generator=generator_for(job.seed, "seeds"))
    confidence = recipe.seed_confidence * (rates[hit] / rates[hit].median()).log()
    return Points((origins + directions * depths[:, None])[hit], colors[hit], confidence=confidence)


def _rays(view: View, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The origins, directions and colours of about side² pixels, less the clear and the ignored ones."""
    camera, photo = view.camera, view.photo()
    stride = max(round(math.sqrt(camera.width * camera.height) / side), 1)
    small = camera.resized(math.ceil(camera.width / stride), math.ceil(camera.height / stride))
    scale = torch.tensor([camera.width / small.width, camera.height / small.height])
    columns, rows = (small.pixel_centres() * scale).long().unbind(2)
    pixels = photo.pixels[rows, columns] / 255
    used = (pixels[..., 3:] > 0.5).all(2)
    if photo.ignore is not None:
        used &= ~photo.ignore[rows, columns]
    origins, directions = small.rays()
    return origins[used], directions[used], pixels[used][:, :3]
