"""What a Gaussian may be under the default strategy."""

import math
from dataclasses import dataclass

from torch import Tensor

from recon.learning.schedule import is_due
from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.shapes import StepBounds, clamp_gaussians


@dataclass(frozen=True)
class Bounds:
    largest_scale: float = 0.2  # of its distance from the nearest camera; a larger one veils other views
    least_pixels: float = 0.05  # a standard deviation, as the nearest camera would see it
    most_elongation: float = 20  # the longest axis over the second
    sky_clearance: float = 2.0  # in standard deviations
    # Fading leaves only the needed points solid.
    opacity_decay: float = 0.035  # of its rate, in each step that sees the point
    extra_decay: float = 2.0  # times that, where photos are scarcest
    interval: int = 8  # steps between applying the least size, elongation and fading

    def log_scale_limits(self, cloud: Cloud, distances: Tensor, context: Context) -> Tensor:
        """(N, 1), like the `distances` from the nearest camera."""
        limits = self.largest_scale * distances
        if (sky := context.background.open_sky) is not None:
            room = sky.distances(cloud.gaussians.means)[:, None] / self.sky_clearance
            limits = limits.minimum(room + 1 / context.focal)
        return limits.log()

    def apply(self, cloud: Cloud, log_scale_limits: Tensor, history: Tensor, context: Context) -> None:
        scarcity = float(context.scarcity.mean())
        decay = self.opacity_decay * context.overfitting * (1 + self.extra_decay * scarcity)
        # Adam's step is about its rate. Another optimizer's may be far smaller, and counts as none.
        opacity_step = cloud.learning_rates["opacity_logits"] * cloud.optimizer.is_row_adam
        bounds = StepBounds(
            in_full=is_due(context.step + 1, self.interval),
            least=min(math.log(self.least_pixels / context.focal / self.largest_scale), 0),
            elongation=math.log(self.most_elongation),
            fading=self.interval * decay * opacity_step,
        )
        clamp_gaussians(cloud.gaussians, log_scale_limits, history, bounds)
