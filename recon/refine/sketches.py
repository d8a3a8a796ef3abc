"""Small clouds, fitted quickly. With few points and no view dependence, they show what the photos share."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from recon.data.scene import View
from recon.field.protocol import Field, Job
from recon.field.sampling import generator_for
from recon.field.schedule import is_due
from recon.points import PointLearner, PointSettings
from recon.points.recipe import Recipe
from recon.refine.corrections import Corrections
from recon.refine.neighbours import lens_numbers
from recon.refine.outliers import find_outliers
from recon.refine.recipe import RECIPE, Sketch
from recon.refine.settings import Choice
from recon.refine.shrinking import shrunken
from recon.refine.tones import retoned

log = logging.getLogger(__name__)


def sketched(job: Job, corrections: Corrections, exposure: bool, outliers: Choice) -> Corrections:
    """Adds exposures and outliers to `corrections`. Each sketch starts afresh, with those found so far."""
    names = [view.name for view in job.scene.train]
    lenses = lens_numbers([view.camera for view in job.scene.train])
    for sketch in RECIPE.sketches:
        if not (exposure or outliers):
            break
        small = replace(job.scene, train=[_kept(shrunken(view, sketch.side)) for view in job.scene.train])
        views = list(corrections.applied(small).train)
        for field in _rounds(replace(job, scene=replace(small, train=views)), sketch):
            if exposure:
                rows = retoned(field, views, np.stack([corrections.row(name) for name in names]), lenses)
                corrections = replace(corrections, rows=dict(zip(names, rows, strict=True)))
                views[:] = corrections.applied(small).train  # the learner reads this list
        if outliers == "auto":
            outliers = _has_outliers(field, views, job.seed)
        if outliers:
            masks = zip(names, find_outliers(field, views, range(len(views))), strict=True)
            corrections = replace(corrections, outliers={name: mask for name, mask in masks if mask.any()})
    return corrections


def _kept(view: View) -> View:
    return View.from_photo(view.name, view.camera, view.photo(), view.depth_range)


def _rounds(job: Job, sketch: Sketch) -> Iterator[Field]:
    job = Job(job.scene, job.background, job.device, job.seed, sketch.steps)
    settings = PointSettings(sh_degree=0, coarse_to_fine=False, ssim_weight=0, max_points=sketch.points)
    learner = PointLearner(
        settings,
        job,
        recipe=Recipe(
            interval=sketch.steps // 10, initial_size=1.0, dropout=0, extra_decay=0, dome_from=10**9
        ),
    )
    for step in range(sketch.steps):
        learner.step(step, step / sketch.steps)
        if is_due(step + 1, sketch.steps // RECIPE.rounds):
            yield learner.field


def _has_outliers(field: Field, views: list[View], seed: int) -> bool:
    """The worst few photos do not count: a still thing so near that only they show it looks the same."""
    sample = torch.randperm(len(views), generator=generator_for(seed, "outliers"))[: RECIPE.outlier_views]
    shares = sorted(float(mask.float().mean()) for mask in find_outliers(field, views, sample.tolist()))
    share = fmean(shares[: len(shares) - int(RECIPE.excused_views * len(shares))])
    log.debug("Outliers cover %.4f of the photos", share)
    return share > RECIPE.least_outliers
