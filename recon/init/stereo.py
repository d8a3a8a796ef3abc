"""Points from matching photos with each other."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from recon.background.model import background_kind
from recon.data.parallax import Parallax
from recon.data.scene import Points, View
from recon.field.protocol import Job
from recon.learning.schedule import expected_batches
from recon.matching.points import matched_points
from recon.matching.recipe import Recipe

PIXELS = 200_000  # of all photos together
USUAL_SIDE = 64  # of each photo of a long walk
PIXELS_A_BATCH = 100  # of the run, at most
LEAST_SIDE = 32

Once = Callable[[Callable[[], Any]], Any]  # calls a function on one rank, and gives its result to all

log = logging.getLogger(__name__)


def swept_points(job: Job, views: list[View], once: Once) -> Points | None:
    """A point for most pixels of these photos."""
    if len(views) < 2:
        return None
    scene, affordable = replace(job.scene, train=views), PIXELS_A_BATCH * expected_batches(job, 0, 0)
    side = math.sqrt(min(affordable, max(PIXELS, USUAL_SIDE**2 * len(views))) / len(views))
    if side < LEAST_SIDE:
        return None
    if background_kind(scene, job.background) not in ("transparent", "none"):  # a plain one matches anywhere
        return None

    def match() -> list[torch.Tensor | None]:
        points = matched_points(scene, side, Recipe())
        log.info("Matching %d photos gave %s points", len(views), f"{len(points):,}" if points else "too few")
        return [points.positions, points.colors] if points else []

    columns = once(match)
    return Points(*columns) if columns else None


def parallax_points(views: list[View], chosen: list[View]) -> Points | None:
    """Sparse matches between each of the `chosen` views and its neighbours."""
    parallax = Parallax([view.camera for view in views], lambda number: views[number].photo())
    wanted = set(chosen)
    found = [parallax.matches(number) for number, view in enumerate(views) if view in wanted]
    if len(matched := list(filter(None, found))) < len(found) / 2:
        return None
    positions, colors, _ = map(torch.cat, zip(*matched, strict=True))
    return Points(positions.float(), colors)
