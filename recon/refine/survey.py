"""Looks a capture over before training. A small sample comes first, so that a sound one costs little."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from recon.data.scene import Points, View
from recon.field.protocol import Job
from recon.refine.bundle import Bundle
from recon.refine.corrections import Corrections
from recon.refine.depth_camera import is_apart
from recon.refine.frame import anchored
from recon.refine.neighbours import lens_numbers
from recon.refine.optics import corrected_camera
from recon.refine.recipe import RECIPE
from recon.refine.settings import RefineSettings
from recon.refine.shrinking import shrunken
from recon.refine.sketches import sketched
from recon.refine.tracks import find_tracks

log = logging.getLogger(__name__)


def survey(job: Job, settings: RefineSettings) -> Corrections:
    if not _has_time(job):
        settings = settings.decided(False, False, False)
    if len(job.scene.train) < 2 or not any(choice for _, choice in settings):
        return Corrections()
    views = [shrunken(view, RECIPE.track_side) for view in job.scene.train]
    matches = _Matches(views, RECIPE.sampled_views, RECIPE.sampled_ranks)
    unevenness = matches.tracks.unevenness()
    log.debug("Neighbouring photos differ in brightness by %.3f", unevenness)
    settings = settings.decided(matches.are_loose(), unevenness > RECIPE.uneven, settings.outliers)

    corrections = Corrections()
    if settings.poses or settings.lens:
        log.info("Matching the photos, to correct their cameras")
        matches = _Matches(views, len(views), RECIPE.neighbour_ranks)
        rows = matches.rows(bool(settings.poses), bool(settings.lens))
        named = {view.name: row for view, row in zip(views, rows, strict=True)}
        corrections = Corrections(named, depth_is_apart=matches.is_depth_apart(job.scene.train))
    scene = replace(job.scene, points=job.scene.points or matches.points())
    return sketched(replace(job, scene=scene), corrections, bool(settings.exposure), settings.outliers)


def _has_time(job: Job) -> bool:
    seconds = max(RECIPE.least_seconds, RECIPE.seconds_a_view * len(job.scene.train))
    return (job.steps or math.inf) >= RECIPE.fewest_steps and (job.seconds or math.inf) >= seconds


class _Matches:
    """Tracks that start in up to `count` of the views, and their points."""

    def __init__(self, views: Sequence[View], count: int, ranks: Sequence[int]) -> None:
        self._cameras = [view.camera for view in views]
        starts = np.linspace(0, len(views), min(count, len(views)), endpoint=False, dtype=int).tolist()
        corners = int(np.clip(RECIPE.tracks // len(views), *RECIPE.corners_a_view))
        self.tracks = find_tracks(views, starts, ranks, corners)
        self._bundle = Bundle(self.tracks, self._cameras, lens_numbers(self._cameras))
        self._bundle.adjust(RECIPE.point_steps)

    def are_loose(self) -> bool:
        """Whether other cameras would explain the tracks far better."""
        before, trial = self._bundle.typical_miss, self._bundle.copy()
        trial.adjust(RECIPE.trial_steps, poses=True, lens=True)
        log.debug("Tracks miss by %.3f pixels, or with other cameras by %.3f", before, trial.typical_miss)
        return before > RECIPE.loose_factor * trial.typical_miss + RECIPE.loose_pixels

    def rows(self, poses: bool, lens: bool) -> np.ndarray:
        self._bundle.adjust(RECIPE.camera_steps, poses, lens)
        return anchored(self._bundle.rows, self._cameras) if poses else self._bundle.rows

    def points(self) -> Points:
        kept = self._trusted()
        positions, colors = self._bundle.positions()[kept], self.tracks.colors[self.tracks.firsts[kept], :3]
        return Points(torch.from_numpy(positions).float(), torch.from_numpy(colors).float())

    def is_depth_apart(self, views: Sequence[View]) -> bool:
        positions, homes = self.points().positions, self.tracks.views[self.tracks.firsts[self._trusted()]]
        cameras = [
            corrected_camera(view.camera, row) for view, row in zip(views, self._bundle.rows, strict=True)
        ]
        return is_apart(views, cameras, [positions[homes == number] for number in range(len(views))])

    def _trusted(self) -> np.ndarray:
        """Which tracks fit their points."""
        fits = self._bundle.misses < RECIPE.trusted_misses * self._bundle.typical_miss
        return np.logical_and.reduceat(fits, self.tracks.firsts)
