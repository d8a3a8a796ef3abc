"""The recipe of 3D Gaussian Splatting (Kerbl et al. 2023) on our renderer, as a control for the defaults."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recon.data.sampling import generator_for
from recon.data.scene import Points
from recon.field.protocol import Job, State
from recon.learning.schedule import is_due
from recon.points import splats as s
from recon.points.densify import spatial_order
from recon.points.gaussians import rotation_matrices
from recon.points.initial import random_points
from recon.points.learner import PointLearner
from recon.points.projector import Projection
from recon.points.recipe import Recipe
from recon.points.settings import PointSettings

# Lengths are shares of the extent of the cameras.
MEAN_RATE = 1.6e-4
RANDOM_POINTS = 100_000
STEPS_A_BAND = 1000
DENSIFY_AFTER, RESET_INTERVAL, RESET_OPACITY = 500, 3000, 0.01
GRADIENT_THRESHOLD = 2e-4  # by the position on a screen that is 2 wide and 2 high
CLONE_BELOW, PRUNE_ABOVE = 0.01, 0.1
SPLIT_SHRINK = 1.6


@dataclass(frozen=True)
class PublishedRecipe(Recipe):
    scale_rate: float = 5e-3
    rotation_rate: float = 1e-3
    opacity_rate: float = 0.05
    color_rate: float = 2.5e-3
    harmonics_rate: float = 1.25e-4
    full_mean_side: float = math.inf
    mean_final: float = 0.01
    other_final: float = 1.0
    landing_drop: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    per_row_steps: bool = False
    harmonics_interval: int = 1
    harmonics_views: int = 1
    random_background_until: float = 0.0
    min_transmittance: float = s.MIN_TRANSMITTANCE
    transmittance_final: float = 1.0
    initial_opacity: float = 0.1
    initial_size: float = 1.0
    interval: int = 100
    refine_until: float = 0.5
    min_opacity: float = 0.005
    dropout: float = 0.0

    def for_work(self, batches: float, views: int, scarcity: float = 0.0) -> Self:
        return self


class PublishedLearner(PointLearner):
    """Intervals count steps, as published. The means' rate and the end of densification follow progress."""

    _is_replayable = False  # its statistics are in plain torch
    _is_for_few_photos = False

    def __init__(self, settings: PointSettings, job: Job, state: State | None = None) -> None:
        positions = np.array([view.camera.position for view in job.scene.train])
        self._extent = 1.1 * float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0
        recipe = PublishedRecipe(mean_rate=MEAN_RATE * self._extent)
        plain = settings.model_copy(update={"point_rate": "none", "coarse_to_fine": False})
        super().__init__(plain, job, state, recipe)

    def _first_points(self, generator: torch.Generator) -> tuple[Points, int]:
        points, most = self._job.scene.points, self._budget.most
        if not points or self._settings.start == "random":
            points = random_points(self._job.scene.train, min(RANDOM_POINTS, most), self._recipe, generator)
        return points, most

    def _degree_at(self, step: int, progress: float) -> int:
        return min(step // STEPS_A_BAND, self._settings.sh_degree)

    def _gather(self, projection: Projection, d_splats: Tensor, seen: Tensor) -> None:
        half_screen = d_splats.new_tensor([projection.camera.width, projection.camera.height]) / 2
        lengths = (d_splats[:, s.X : s.Y + 1] * half_screen).norm(dim=1)
        self._statistics[:, s.ERROR_SUM] += torch.where(seen, lengths, 0)
        self._statistics[:, s.VIEWS] += projection.splats[:, s.REACH_X] > 0
        self._awaiting_harmonics.fill_(bool(self._degree))
        self._seen.fill_(True)  # plain Adam steps every point
        projection.backward(d_splats, seen, self._cloud.gradients)

    def _restrain(self, step: int) -> None:
        """The published recipe bounds nothing."""

    def _refine(self, step: int, progress: float) -> None:
        if step < DENSIFY_AFTER or progress >= self._recipe.refine_until:
            return
        self._densify(step)
        if is_due(step, RESET_INTERVAL):
            self._cloud.gaussians.opacity_logits.clamp_(max=math.log(RESET_OPACITY / (1 - RESET_OPACITY)))
            self._cloud.optimizer.forget(["opacity_logits"], slice(None))

    def _densify(self, step: int) -> None:
        cloud, old = self._cloud, self._cloud.gaussians
        sizes = old.log_scales.amax(1).exp() / self._extent
        keep = old.opacity_logits[:, 0].sigmoid() >= self._recipe.min_opacity
        if step > RESET_INTERVAL:
            keep &= sizes <= PRUNE_ABOVE
        if not keep.any():
            return
        gradients = keep * self._statistics[:, s.ERROR_SUM] / self._statistics[:, s.VIEWS].clamp(min=1)
        room = min(int((gradients >= GRADIENT_THRESHOLD).sum()), self._budget.most - int(keep.sum()))
        parents, kept = gradients.topk(max(room, 0)).indices, keep.nonzero()[:, 0]
        splits = torch.zeros_like(keep).index_fill_(0, parents, True) & (sizes > CLONE_BELOW)
        sources = torch.cat([kept, parents])
        order = spatial_order(old.means[sources])
        sources = sources[order]
        cloud.select(sources)

        new, halves = cloud.gaussians, splits[sources]
        noise = torch.randn(int(halves.sum()), 3, generator=generator_for(self._job.seed, "densify", step))
        offsets = noise.to(halves.device) * new.log_scales[halves].exp()
        new.means[halves] += (rotation_matrices(new.quaternions[halves]) @ offsets[:, :, None])[:, :, 0]
        new.log_scales[halves] -= math.log(SPLIT_SHRINK)
        cloud.optimizer.forget(list(cloud.optimizer.params), halves | (order >= len(kept)))
        self._follow(sources, len(parents) - int(splits.sum()), int(splits.sum()))
