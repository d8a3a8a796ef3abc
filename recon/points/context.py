"""What the parts of point training know of the run."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recon.background.model import Background
from recon.data.sampling import generator_for
from recon.field.protocol import Job
from recon.learning.few_photos import Coverage
from recon.learning.schedule import expected_batches
from recon.points.budget import Budget
from recon.points.settings import PointSettings
from recon.points.shapes import camera_positions

OVERFITTING_PASSES = 20  # a run with fewer passes over its photos overfits less


@dataclass(frozen=True)
class Context:
    """The run, at one step. It is the same on every rank."""

    job: Job
    settings: PointSettings
    background: Background
    point_budget: Budget
    usual_batches: int  # the length of run that the parts' constants are for
    cameras: Tensor  # (V, 3): enough positions that every part of the scene has one near
    focal: float  # the longest, in pixels
    side: float  # of a square with the photos' mean number of pixels
    scarcity: np.ndarray  # of photos, around each view
    fixed_points: int = 0  # which are in the field but not in the cloud
    step: int = 0
    progress: float = 0.0

    @classmethod
    def of(
        cls, job: Job, settings: PointSettings, background: Background, budget: Budget, usual_batches: int
    ) -> Self:
        views = job.scene.train
        focal = max(view.camera.fx for view in views)
        side = math.sqrt(fmean(view.camera.width * view.camera.height for view in views))
        cameras, scarcity = camera_positions(views), Coverage.of(views).scarcity
        return cls(job, settings, background, budget, usual_batches, cameras, focal, side, scarcity)

    def at(self, step: int, progress: float) -> Self:
        return replace(self, step=step, progress=progress)

    @cached_property
    def batches(self) -> float:
        """How many the whole run is expected to take."""
        return expected_batches(self.job, self.step, self.progress)

    @property
    def length(self) -> float:
        """Of the run, over the usual one's."""
        return self.batches / self.usual_batches

    @property
    def views(self) -> int:
        return len(self.job.scene.train)

    @property
    def overfitting(self) -> float:
        """From 0 to 1."""
        return min(self.batches / self.views / OVERFITTING_PASSES, 1)

    @property
    def budget(self) -> int:
        """How many Gaussians the cloud may have."""
        return self.point_budget.for_length(self.length) - self.fixed_points

    @cached_property
    def generator(self) -> torch.Generator:
        """On the CPU. Its numbers follow from the seed and the step."""
        return generator_for(self.job.seed, "densify", self.step)
