"""Fits a cloud of Gaussians to photos."""

import logging
import math
from statistics import mean

import torch
from torch import Tensor

from recon.field.backdrop import backdrop_of
from recon.field.memory import check_fits
from recon.field.protocol import Job, Report, State
from recon.field.sampling import generator_for, spread_views
from recon.field.schedule import effort, is_due, ramp
from recon.field.stored import stored_count, stored_tensor
from recon.field.transfers import rows_of
from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.blending import blend
from recon.points.cloud import Cloud
from recon.points.densify import camera_distances, plan_densification, spatial_order
from recon.points.distant import with_distant_points
from recon.points.field import PointField
from recon.points.initial import initial_gaussians, random_points
from recon.points.lessons import Lessons
from recon.points.loss import photo_loss
from recon.points.projector import Projection
from recon.points.recipe import Recipe
from recon.points.settings import PointSettings

BYTES_A_POINT = 1800  # parameters, gradients, moments, tile lists, and the copies that a resize makes
_EVENTS = ("clones", "splits", "prunes")
log = logging.getLogger(__name__)


class PointLearner:
    _statistics: Tensor  # (N, STATISTICS): sums since the last densification
    _history: Tensor  # the same, as means over recent batches
    _awaiting_harmonics: Tensor  # (N,): the points whose higher bands have a gradient waiting
    _log_scale_limits: Tensor  # (N, 1)
    _events: dict[str, int]

    def __init__(
        self, settings: PointSettings, job: Job, state: State | None = None, recipe: Recipe | None = None
    ) -> None:
        self._settings, self._job = settings, job
        self._workspace = Workspace(job.device)
        self._minutes = effort(job, steps_a_minute=3000)
        self._recipe = (recipe or Recipe()).for_length(self._minutes)
        self._lessons = Lessons(job, settings.coarse_to_fine, self._recipe)
        if state is None:
            self._start()
        else:
            self._restore(state)

    @property
    def field(self) -> PointField:
        return PointField(self._cloud.gaussians, self._cloud.multipliers)

    def step(self, step: int, progress: float) -> dict[str, Tensor]:
        job, recipe = self._job, self._recipe
        if is_due(step, recipe.interval):
            self._refine(step, progress)
        degree = round(
            self._settings.sh_degree * ramp(progress, recipe.harmonics_from, 3 * recipe.harmonics_from)
        )
        seen = torch.zeros_like(self._awaiting_harmonics)
        terms = sum(self._add_gradients(batch, progress, degree, seen) for batch in job.batches(step))
        self._update(seen, progress, degree, harmonics_due=is_due(step + 1, recipe.harmonics_interval))
        l1, dissimilarity, mse = torch.div(terms, job.batches_per_step)
        return {
            "loss": l1.lerp(dissimilarity, self._settings.ssim_weight),
            "mse": mse,
            "l1": l1,
            "dssim": dissimilarity,
        }

    def _add_gradients(self, batch: int, progress: float, degree: int, seen: Tensor) -> Tensor:
        workspace, recipe = self._workspace, self._recipe
        lesson = self._lessons.take(batch, progress, workspace)
        projection = Projection(self._cloud.gaussians, lesson.camera, workspace, degree, lesson.blur)
        size = lesson.camera.width, lesson.camera.height
        # Stopping rays early saves time, but the last steps must see the image nearly as a viewer will.
        min_transmittance = recipe.min_transmittance * 0.1 ** ramp(progress, 0.85, 0.97)
        blending = blend(projection.splats, size, lesson.background, workspace, min_transmittance)
        target = (
            lesson.target
            if lesson.ignore is None
            else torch.where(lesson.ignore, blending.image, lesson.target)
        )
        terms, d_image = photo_loss(blending.image, target, self._settings.ssim_weight, workspace)
        if lesson.ignore is not None:
            d_image.masked_fill_(lesson.ignore, 0)
        d_splats, seen_here = blending.backward(d_image)
        projection.backward(
            d_splats, seen_here, self._cloud.gradients, self._statistics, recipe.size_exponent
        )
        seen |= seen_here
        return terms

    def _update(self, seen: Tensor, progress: float, degree: int, harmonics_due: bool) -> None:
        optimizer, ranks, recipe = self._cloud.optimizer, self._job.ranks, self._recipe
        gradients = self._cloud.gradients.tensors()
        landing = 1 - 0.95 * ramp(progress, recipe.landing_from, 1)
        mean_decay = recipe.mean_final**progress
        other_decay = recipe.other_final ** ramp(progress, recipe.decay_from, 1)
        for name in gradients:
            decay = mean_decay if name == "means" else other_decay
            trust = min(len(self._job.scene.train) / recipe.harmonics_views, 1) if name == "sh_rest" else 1
            optimizer.scale_rate(name, trust * landing * decay)
        d_harmonics = gradients.pop("sh_rest")
        rows = dict.fromkeys(gradients, ranks.sum_rows(rows_of(seen), list(gradients.values())))
        if degree:
            self._awaiting_harmonics |= seen
        if degree and harmonics_due:
            rows["sh_rest"] = ranks.sum_rows(rows_of(self._awaiting_harmonics), [d_harmonics])
            self._awaiting_harmonics.zero_()
        optimizer.step(rows)
        self._cloud.gaussians.log_scales.clamp_(max=self._log_scale_limits)

    def _refine(self, step: int, progress: float) -> None:
        """Acts on the statistics gathered since the last call."""
        job, cloud, recipe = self._job, self._cloud, self._recipe
        job.ranks.sum(self._statistics.nan_to_num_(0, 0, 0))
        # The history spans about a round of all views, so that no point is judged for not being looked at.
        batches, views = recipe.interval * job.batches_of_all_ranks, len(job.scene.train)
        self._history.lerp_(
            self._statistics / batches, max(min(batches / views, 0.5), recipe.interval / step)
        )
        follows_densification = self._settings.point_rate == "densification"
        if follows_densification:
            cloud.relax(self._statistics[:, s.VIEWS], self._history[:, s.VIEWS])
        if progress < recipe.refine_until:
            count, grown = len(cloud.gaussians), ramp(progress, 0, recipe.grow_until)
            target = round(self._first_count + (self._budget - self._first_count) * grown)
            all_seen = step * job.batches_of_all_ranks >= views
            plan = plan_densification(
                cloud.gaussians, self._history, target, all_seen, self._lessons.side, recipe
            )
            boost = recipe.boost if follows_densification else 1.0
            sources, children = cloud.densify(plan, boost, generator_for(job.seed, "densify", step))
            self._history = self._history[sources]
            self._history[:, s.ERROR_SUM] *= torch.where(children, recipe.inherited_error, 1.0)
            self._history[:, s.WEIGHT_SUM] /= 1 + children
            self._awaiting_harmonics = self._awaiting_harmonics[sources]
            for event, number in zip(
                _EVENTS, (len(plan.cloned), len(plan.split), count - len(plan.kept)), strict=True
            ):
                self._events[event] += number
        self._statistics = torch.zeros_like(self._history)
        self._limit_scales()

    def _limit_scales(self) -> None:
        distances = camera_distances(self._cloud.gaussians.means, self._job.scene.train)
        self._log_scale_limits = (self._recipe.largest_scale * distances.clamp(min=1e-3)).log()

    def report(self) -> Report:
        scalars = {f"densification/{event}": float(number) for event, number in self._events.items()}
        scalars |= {f"rates/{name}": rate for name, rate in self._cloud.optimizer.rates().items()}
        histograms = {"points/opacity": self._cloud.gaussians.opacity_logits.sigmoid()}
        if self._cloud.multipliers is not None:
            histograms["points/multipliers"] = self._cloud.multipliers
        return Report(scalars, histograms)

    def _running_sums(self) -> tuple[Tensor, ...]:
        return (
            self._statistics.nan_to_num_(0, 0, 0),
            self._awaiting_harmonics,
            self._cloud.gradients.sh_rest.nan_to_num_(0, 0, 0),
        )

    def state_dict(self) -> State:
        self._job.ranks.hand_in(*self._running_sums())
        return {
            "field": self.field.state_dict(),
            "optimizer": self._cloud.optimizer.state_dict(),
            "statistics": self._statistics,
            "history": self._history,
            "awaiting_harmonics": self._awaiting_harmonics,
            "log_scale_limits": self._log_scale_limits,
            "budget": self._budget,
            "first_count": self._first_count,
            **self._events,
        }

    def _start(self) -> None:
        job, recipe, generator = self._job, self._recipe, generator_for(self._job.seed, "start")
        self._budget = self._settings.max_points or _default_budget(job, self._minutes)
        check_fits(self._budget * BYTES_A_POINT, job.device, "points.max_points")
        points, most = job.scene.points, math.ceil(recipe.first_share * self._budget)
        if points is None or not len(points.positions) or self._settings.start == "random":
            points = random_points(job.scene.train, most, generator)
        elif points.splat is not None:  # already trained: keep all that the budget allows
            most = self._budget = self._settings.max_points or max(self._budget, len(points.positions))
        elif backdrop_of(job.scene, job.background) == "none":
            points = with_distant_points(points, job.scene.train, recipe.sky_depth)
        gaussians, confidence = initial_gaussians(points, most, recipe, generator)
        order = spatial_order(gaussians.means)
        self._cloud = Cloud(gaussians.map(lambda tensor: tensor[order].to(job.device)), job.optimizer, recipe)
        if self._settings.point_rate != "none":
            self._cloud.set_confidence(confidence[order].to(job.device))
        count = self._first_count = len(gaussians)
        self._statistics = torch.zeros(count, s.STATISTICS, device=job.device)
        self._history = torch.zeros_like(self._statistics)
        self._awaiting_harmonics = torch.zeros(count, dtype=torch.bool, device=job.device)
        self._events = dict.fromkeys(_EVENTS, 0)
        self._limit_scales()
        log.info("Points: %s at first, with a budget of %s", f"{count:,}", f"{self._budget:,}")

    def _restore(self, state: State) -> None:
        job = self._job
        field = PointField.from_state(state["field"], job.device)
        self._cloud = Cloud(field.gaussians, job.optimizer, self._recipe)
        self._cloud.optimizer.load_state_dict(state["optimizer"])
        self._statistics = stored_tensor(state, "statistics", (field.primitives, s.STATISTICS), job.device)
        self._history = stored_tensor(state, "history", self._statistics.shape, job.device)
        self._awaiting_harmonics = stored_tensor(
            state, "awaiting_harmonics", (field.primitives,), job.device, torch.bool
        )
        self._log_scale_limits = stored_tensor(state, "log_scale_limits", (field.primitives, 1), job.device)
        self._budget, self._first_count = stored_count(state, "budget"), stored_count(state, "first_count")
        self._events = {event: stored_count(state, event) for event in _EVENTS}
        job.ranks.leave_to_first(*self._running_sums())


def _default_budget(job: Job, minutes: float) -> int:
    """As many points as the run has time to fit, but not many more than the subject has pixels."""
    photos = [view.photo().pixels for view in spread_views(job.scene.train, 8)]
    subject = mean(int((p[..., 3] > 0).sum()) if p.shape[2] == 4 else p[..., 0].numel() for p in photos)
    affordable = 110_000 * minutes**0.4
    return int(max(min(affordable, 1.5 * subject, 3_000_000), 100))
