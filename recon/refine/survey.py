"""Looks a capture over before training. A small sample comes first, so that a sound one costs little."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from recon.data.scene import Points, View
from recon.field.protocol import Job
from recon.field.schedule import expected_batches
from recon.refine.bundle import Bundle
from recon.refine.corrections import Corrections
from recon.refine.frame import anchored
from recon.refine.neighbours import lens_numbers
from recon.refine.outliers import find_outliers
from recon.refine.recipe import RECIPE
from recon.refine.settings import RefineSettings
from recon.refine.shrinking import shrunken
from recon.refine.tones import Tones
from recon.refine.tracks import find_tracks

log = logging.getLogger(__name__)


def survey(job: Job, settings: RefineSettings) -> Corrections:
    if expected_batches(job, 0, 0) < RECIPE.fewest_batches:
        settings = settings.decided(False, False, False)
    if len(job.scene.train) < 2 or not any(choice for _, choice in settings):
        return Corrections()
    views = [shrunken(view, RECIPE.track_side) for view in job.scene.train]
    matches = _Matches(views, RECIPE.sampled_views)
    settings = settings.decided(matches.are_loose(), matches.are_uneven(), settings.outliers)

    corrections = Corrections()
    if settings.poses or settings.lens or settings.exposure:
        log.info("Matching the photos, to correct them")
        matches = _Matches(views, len(views))
        rows = matches.rows(settings)
        corrections = Corrections({view.name: row for view, row in zip(views, rows, strict=True)})
    if not settings.outliers:
        return corrections
    scene = replace(job.scene, train=views, points=job.scene.points or matches.points())
    outliers = find_outliers(replace(job, scene=scene), corrections, insist=settings.outliers is True)
    return replace(corrections, outliers=outliers)


class _Matches:
    """Tracks that start in up to `count` of the views, and their points."""

    def __init__(self, views: Sequence[View], count: int) -> None:
        self._cameras = [view.camera for view in views]
        self._lenses = lens_numbers(self._cameras)
        starts = np.linspace(0, len(views), min(count, len(views)), endpoint=False, dtype=int).tolist()
        corners = int(np.clip(RECIPE.tracks // len(views), *RECIPE.corners_a_view))
        self._tracks = find_tracks(views, starts, corners)
        self._bundle = Bundle(self._tracks, self._cameras, self._lenses)
        self._bundle.adjust(RECIPE.point_steps)

    def are_loose(self) -> bool:
        """Whether other cameras would explain the tracks far better."""
        before, trial = self._bundle.typical_miss, self._bundle.copy()
        trial.adjust(RECIPE.trial_steps, poses=True, lens=True)
        log.debug("Tracks miss by %.3f pixels, or with other cameras by %.3f", before, trial.typical_miss)
        return before > RECIPE.loose_factor * trial.typical_miss + RECIPE.loose_pixels

    def are_uneven(self) -> bool:
        unevenness = Tones(
            self._tracks, np.ones(len(self._tracks.views), bool), self._cameras, self._lenses
        ).unevenness()
        log.debug("Neighbouring photos differ in brightness by %.3f", unevenness)
        return unevenness > RECIPE.uneven

    def rows(self, settings: RefineSettings) -> np.ndarray:
        if settings.poses or settings.lens:
            self._bundle.adjust(RECIPE.camera_steps, bool(settings.poses), bool(settings.lens))
        rows = self._bundle.rows
        if settings.exposure:
            tones = Tones(self._tracks, self._trusted(), self._cameras, self._lenses)
            tones.adjust(RECIPE.tone_steps)
            rows = rows + tones.rows
        return anchored(rows, self._cameras)

    def points(self) -> Points:
        firsts = self._tracks.firsts
        kept = np.logical_and.reduceat(self._trusted(), firsts)
        positions, colors = self._bundle.positions(), self._tracks.colors[firsts, :3]
        return Points(torch.from_numpy(positions[kept]).float(), torch.from_numpy(colors[kept]).float())

    def _trusted(self) -> np.ndarray:
        return self._bundle.misses < RECIPE.trusted_misses * self._bundle.typical_miss
