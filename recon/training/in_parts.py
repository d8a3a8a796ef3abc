"""Whether a run trains in parts, and the learners of its coarse model and of each part."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from recon.data.scene import View
from recon.errors import InputError
from recon.field.batch import ImageBatch
from recon.field.loss import LossFunction, LossInputs
from recon.field.protocol import Job, State
from recon.learning.stored import stored_count
from recon.partition.count import PART_VIEWS, part_count
from recon.partition.learner import COARSE_SHARE, PartsLearner
from recon.points import PointLearner
from recon.points.parts import PRESETS
from recon.points.strategy import Strategy
from recon.training.geometry import GEOMETRY_TERMS, geometry_losses
from recon.training.settings import Settings

log = logging.getLogger(__name__)


def planned_parts(settings: Settings, views: list[View], ranks: int = 1) -> int:
    """A published recipe, or a budget for the whole, is not split unasked."""
    points = settings.points
    if settings.model != "points":
        return 1
    if points.parts and points.parts > len(views):
        raise InputError(f"points.parts is {points.parts}, for only {len(views)} training photos. Lower it.")
    is_free = points.preset == "none" and points.max_points is None
    return points.parts or (part_count(views, ranks) if is_free else 1)


def number_of_parts(settings: Settings, job: Job, state: State | None) -> int:
    """A run keeps its number."""
    if state is None:
        return planned_parts(settings, job.scene.train, job.ranks.size)
    return stored_count(state["parts"], "count", len(job.scene.train)) if "parts" in state else 1


def in_parts(
    settings: Settings, job: Job, count: int, state: State | None, strategy: Strategy[Any] | None
) -> PartsLearner:
    log.info("Training a coarse model and then %d parts (points.parts)", count)
    recipe = PRESETS[settings.points.preset](job)
    recipe = replace(recipe, strategy=strategy or recipe.strategy)
    rule, numbers = recipe.budget, {view: number for number, view in enumerate(job.scene.train)}

    def make_coarse(whole: Job, state: State | None) -> PointLearner:
        """With one part's share of the points that the whole run would have."""
        budget = replace(
            rule,
            points=rule.points / count,
            points_a_pixel=rule.points_a_pixel / count,
            pixels_a_point=rule.pixels_a_point * count,
        )
        usual = math.ceil(COARSE_SHARE * recipe.usual_batches)
        return PointLearner(
            settings.points, whole, state, replace(recipe, budget=budget, usual_batches=usual)
        )

    def make_part(part: Job, state: State | None) -> PointLearner:
        """A smaller one than usual has fewer steps, but as many points for each place."""
        views = [numbers[view] for view in part.scene.train]
        share = min(len(views) / min(len(numbers), PART_VIEWS), 1)
        budget, usual = replace(rule, points=share * rule.points), math.ceil(share * recipe.usual_batches)
        own = tuple(
            replace(loss, function=partial(_renumbered, loss.function, views))
            for loss in job.losses
            if loss.name not in GEOMETRY_TERMS
        )
        part = replace(part, losses=geometry_losses(part, settings) + own)
        points = settings.points.model_copy(update={"start": "auto"})
        return PointLearner(points, part, state, replace(recipe, budget=budget, usual_batches=usual))

    if settings.points.start == "random":
        job = replace(job, scene=replace(job.scene, points=None))
    return PartsLearner(job, count, state, make_coarse, make_part)


def _renumbered(function: LossFunction, views: list[int], inputs: LossInputs) -> Tensor | float:
    """A user's loss knows a view by its number in the whole scene."""
    assert isinstance(inputs.batch, ImageBatch)
    batch = replace(inputs.batch, views=views[inputs.batch.views])
    return function(replace(inputs, batch=batch, render=replace(inputs.render, batch=batch)))
