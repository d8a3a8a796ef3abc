"""Fits a cloud of Gaussians to photos."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from recon.background.model import Background
from recon.field.protocol import Job, Report, State
from recon.learning.replay import Losses
from recon.points.batches import ImageBatches
from recon.points.budget import Budget
from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.descent import Descent
from recon.points.field import PointField
from recon.points.gaussians import Gaussians
from recon.points.initial import first_gaussians, fixed_background
from recon.points.parts import PRESETS, Parts
from recon.points.renderer import SplatRenderer
from recon.points.settings import PointSettings
from recon.points.stored import cloud_state, load_cloud_state, stored_gaussians, strategy_values


class PointLearner:
    """`parts` are by default those of `settings.preset`."""

    def __init__(
        self, settings: PointSettings, job: Job, state: State | None = None, parts: Parts | None = None
    ) -> None:
        self._parts = parts = parts or PRESETS[settings.preset](job)
        background = Background(job, parts.images.random_background_until)
        budget = Budget(job, settings.max_points, parts.budget)
        self._context = context = Context.of(job, settings, background, budget, parts.usual_batches)
        self.cloud, self._background = self._start() if state is None else self._restore(state)
        self._context = replace(context, fixed_points=len(self._background or ()))
        measure = parts.strategy.measure if parts.strategy.measures else None
        renderer = SplatRenderer(self.cloud, ImageBatches(context, parts.images), parts.render, measure)
        self.descent = Descent(self.cloud, renderer, parts.rates, context)

    def step(self, step: int, progress: float) -> Losses:
        cloud, strategy, context = self.cloud, self._parts.strategy, self._context.at(step, progress)
        strategy.before_step(cloud, cloud.strategy_state, context)
        losses = self.descent.take(context)
        strategy.after_step(cloud, cloud.strategy_state, context)
        return losses

    @property
    def field(self) -> PointField:
        gaussians, multipliers = self.cloud.gaussians, self.cloud.optimizer.multipliers("means")
        if (far := self._background) is not None:
            gaussians = Gaussians.cat([gaussians, far])
            multipliers = None if multipliers is None else pad(multipliers, (0, 0, 0, len(far)), value=1)
        return PointField(gaussians, multipliers, self._context.settings.antialiased)

    def report(self) -> Report:
        cloud = self.cloud
        numbers = {name: v for name, v in strategy_values(cloud).items() if not isinstance(v, Tensor)}
        scalars = {f"densification/{name}": float(value) for name, value in numbers.items()}
        scalars |= {f"rates/{name}": rate for name, rate in cloud.learning_rates.items()}
        histograms = {"points/opacity": cloud.gaussians.opacity_logits.sigmoid()}
        if (multipliers := cloud.optimizer.multipliers("means")) is not None:
            histograms["points/multipliers"] = multipliers
        return Report(scalars, histograms)

    def state_dict(self) -> State:
        self._context.job.ranks.hand_in(*self.cloud.running_sums())
        field = {"field": self.field.state_dict(), "background": len(self._background or ())}
        return field | cloud_state(self.cloud, self._parts.strategy)

    def _start(self) -> tuple[Cloud, Gaussians | None]:
        gaussians, confidence = first_gaussians(self._parts.initializer, self._context)
        cloud = self._cloud_of(gaussians)
        cloud.strategy_state = self._parts.strategy.start(cloud, confidence, self._context)
        strategy_values(
            cloud
        )  # a state that cannot be stored is refused now, and not at the first checkpoint
        return cloud, fixed_background(self._parts.dome, self._context)

    def _restore(self, state: State) -> tuple[Cloud, Gaussians | None]:
        job, strategy = self._context.job, self._parts.strategy
        gaussians, background = stored_gaussians(state, strategy, job.device)
        # The strategy shows the layout of its state on a copy, since it may also edit the cloud.
        confidence = gaussians.means.new_zeros(len(gaussians))
        layout = strategy.start(self._cloud_of(gaussians.map(torch.clone)), confidence, self._context)
        cloud = self._cloud_of(gaussians)
        cloud.strategy_state = layout
        load_cloud_state(cloud, state)
        job.ranks.leave_to_first(*cloud.running_sums())
        return cloud, background

    def _cloud_of(self, gaussians: Gaussians) -> Cloud:
        job, parts = self._context.job, self._parts
        return Cloud(gaussians, job.optimizer, parts.rates, job.ranks, parts.strategy.measures)
