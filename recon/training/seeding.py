"""First points: matched between photos, or from a few seconds of the coarse voxel stage."""

import logging
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from recon.background.model import background_kind
from recon.data.covering import covering_views
from recon.data.normalise import is_wide
from recon.data.parallax import Parallax
from recon.data.sampling import generator_for
from recon.data.scene import Points, View
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.learning.few_photos import are_a_handful, scarcity
from recon.learning.schedule import expected_batches
from recon.matching.points import matched_points
from recon.matching.recipe import Recipe as MatchingRecipe
from recon.points.initial import joined, trusted
from recon.points.recipe import Recipe as PointRecipe
from recon.training.distributed import from_first_rank
from recon.voxel.coarse import CoarseSurface

SEED_VIEWS = 40
SEED_SIDE = 96  # of the grid of rays through each
SEED_ALPHA = 0.3  # of a ray that gives a point
SEED_SPREAD = 0.01  # in depth, since the surface is only good to about a cell
SEED_CONFIDENCE = 4.0  # for each factor of e in the rate

log = logging.getLogger(__name__)


def dense_points(job: Job) -> Points | None:
    """The scene's own points, and where they and the photos are scarce, those that match between photos."""
    own, recipe = job.scene.points, MatchingRecipe()
    if own is not None and own.splat is not None:
        return own
    if own is not None and len(own) >= recipe.enough_points:
        return trusted(own, PointRecipe(), generator_for(job.seed, "trust"))
    if (matched := _matched(job, recipe)) is None:
        return own
    return matched if own is None else joined(own, matched)


def _matched(job: Job, recipe: MatchingRecipe) -> Points | None:
    scene, views = job.scene, len(job.scene.train)
    side = math.sqrt(recipe.pixels * min(expected_batches(job, 0, 0) / recipe.full_run, 1) / views)
    is_needed = scarcity(scene.train) or (scene.points is None and are_a_handful(scene.train))
    if views < 2 or not is_needed or side < recipe.least_side:
        return None
    if background_kind(scene, job.background) not in ("transparent", "none"):  # a plain one matches anywhere
        return None

    def match() -> list[Tensor | None]:
        points = matched_points(scene, side, recipe)
        log.info("Matching %d photos gave %s points", views, f"{len(points):,}" if points else "too few")
        return [points.positions, points.colors] if points else []

    columns: list[Any] = from_first_rank(job.ranks, match)
    return Points(*columns) if columns else None


def seed_points(job: Job) -> Points | None:
    """Points on the coarse surface, with the photos' colours and view counts as confidence; None if it
    is empty. A wide capture would have a cell or two for each photo, so its photos are matched instead."""
    cameras = [view.camera for view in job.scene.train]
    if is_wide(cameras) and (points := _parallax_points(job.scene.train)):
        return points
    views = covering_views(job.scene.train, SEED_VIEWS)
    plain = replace(job, scene=replace(job.scene, train=views), optimizer=OptimizerSettings(), losses=())
    origins, directions, colors = map(
        torch.cat, zip(*(_rays(view, SEED_SIDE) for view in views), strict=True)
    )
    depths, alpha, rates = CoarseSurface(plain).hits(origins, directions)
    hit = (alpha > SEED_ALPHA) & (rates > 0)
    if not hit.any():
        return None
    depths *= 1 + SEED_SPREAD * torch.randn(len(depths), generator=generator_for(job.seed, "seeds"))
    confidence = SEED_CONFIDENCE * (rates[hit] / rates[hit].median()).log()
    return Points((origins + directions * depths[:, None])[hit], colors[hit], confidence=confidence)


def _parallax_points(views: list[View]) -> Points | None:
    parallax = Parallax([view.camera for view in views], lambda number: views[number].photo())
    chosen = set(covering_views(views, SEED_VIEWS))
    found = [parallax.matches(number) for number, view in enumerate(views) if view in chosen]
    if len(matched := list(filter(None, found))) < len(found) / 2:
        return None
    positions, colors, _ = map(torch.cat, zip(*matched, strict=True))
    return Points(positions.float(), colors)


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
