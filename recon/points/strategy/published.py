"""The adaptive density control of 3D Gaussian Splatting (Kerbl et al. 2023)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from recon.learning.schedule import is_due
from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.shapes import camera_extent
from recon.points.statistics import ScreenSplats
from recon.points.strategy.base import Counts, Strategy
from recon.points.strategy.ops import duplicate, reset_moments, reset_opacity, shrink_and_scatter


@dataclass(frozen=True)
class PublishedStrategy(Strategy[Counts]):
    """Intervals count steps, as published. Sizes are shares of the extent of the cameras."""

    interval: int = 100
    densify_from: int = 500
    densify_until: float = 0.5  # in progress
    gradient_threshold: float = 2e-4  # by the position on a screen that is 2 wide and 2 high
    clone_below: float = 0.01
    prune_above: float = 0.1
    min_opacity: float = 0.005
    reset_interval: int = 3000
    opacity_after_reset: float = 0.01

    measures: ClassVar[int] = 2

    def start(self, cloud: Cloud, confidence: Tensor, context: Context) -> Counts:
        return Counts()

    def measure(self, splats: ScreenSplats) -> Tensor:
        gradients = splats.position_gradients
        half_screen = gradients.new_tensor([splats.camera.width, splats.camera.height]) / 2
        return torch.stack([(gradients * half_screen).norm(dim=1), splats.on_screen], 1)

    def before_step(self, cloud: Cloud, state: Counts, context: Context) -> None:
        if cloud.steps_gathered < self.interval:
            return
        lengths, views = cloud.take_statistics().measured.T
        if context.step >= self.densify_from and context.progress < self.densify_until:
            self._densify(cloud, state, lengths / views.clamp(min=1), context)
            if is_due(context.step, self.reset_interval):
                reset_opacity(cloud, self.opacity_after_reset)

    def _densify(self, cloud: Cloud, counts: Counts, gradients: Tensor, context: Context) -> None:
        sizes = cloud.gaussians.log_scales.amax(1).exp() / camera_extent(context.job.scene.train)
        keep = cloud.gaussians.opacity_logits[:, 0].sigmoid() >= self.min_opacity
        if context.step > self.reset_interval:
            keep &= sizes <= self.prune_above
        if not keep.any():
            return
        gradients = keep * gradients
        room = min(int((gradients >= self.gradient_threshold).sum()), context.budget - int(keep.sum()))
        parents = gradients.topk(max(room, 0)).indices
        large = sizes[parents] > self.clone_below
        originals, copies = duplicate(cloud, parents, remove=~keep)
        reset_moments(cloud, copies)
        shrink_and_scatter(
            cloud, torch.cat([originals[large], copies[large]]).sort().values, context.generator
        )
        counts.add(int((~large).sum()), int(large.sum()), keep)
