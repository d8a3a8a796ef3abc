"""Fits a cloud of Gaussians to photos."""

import logging
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from recon.cuda.recording import Recording
from recon.data.sampling import generator_for
from recon.data.scene import Points
from recon.field.batch import ImageBatch
from recon.field.protocol import Job, Report, State
from recon.field.render import BatchRendering, RenderGradients
from recon.field.step import Step
from recon.kernels.workspace import Workspace
from recon.learning.few_photos import are_few, scarcity
from recon.learning.replay import Losses, Replays
from recon.learning.schedule import expected_batches, is_due, ramp
from recon.learning.stored import stored_count, stored_tensor
from recon.learning.touched import add_to_rows, take_touched, unite
from recon.losses.photometric import PhotometricLoss
from recon.points import splats as s
from recon.points.batches import ImageBatches
from recon.points.blending import blend
from recon.points.budget import Budget
from recon.points.cloud import Cloud
from recon.points.cuda_blending import PairRoom
from recon.points.densify import plan_densification, spatial_order
from recon.points.distant import dome_around, with_distant_points
from recon.points.dome import dome
from recon.points.dropout import Dropout, drop
from recon.points.facets import Facets
from recon.points.field import PointField
from recon.points.gaussians import Gaussians
from recon.points.initial import initial_gaussians, random_points
from recon.points.open_sky import OpenSky
from recon.points.projector import Projection
from recon.points.rasterize import split_planes
from recon.points.recipe import Recipe
from recon.points.settings import PointSettings
from recon.points.shapes import Restraint, camera_distances, camera_positions, restrain

_EVENTS = ("clones", "splits", "prunes")
_CLEAR = -10.0  # an opacity's logit
log = logging.getLogger(__name__)


class PointLearner:
    _statistics: Tensor  # (N, STATISTICS): sums since the last densification
    _history: Tensor  # the same, as means over recent batches
    _gathered: int  # steps since the last densification
    _degree: int  # of the harmonics, in this step
    _number = 0  # of this batch
    _stride = 0  # of this step's images
    _is_replayable = _is_for_few_photos = True
    _surround: Gaussians | None  # part of the field, but never trained: surfaces would let it show through
    _seen: Tensor  # (N,): the points that this step's batches have seen
    _awaiting_harmonics: Tensor  # (N,): the points whose higher bands have a gradient waiting
    _log_scale_limits: Tensor  # (N, 1)
    _events: dict[str, int]

    def __init__(
        self, settings: PointSettings, job: Job, state: State | None = None, recipe: Recipe | None = None
    ) -> None:
        self._settings, self._job = settings, job
        self._workspace = Workspace(job.device)
        self._replays, self._pairs = Replays(job), PairRoom(job.device)
        self._unscaled, self._scarcity = recipe or Recipe(), scarcity(job.scene.train)
        self._plan(expected_batches(job, 0, 0))
        self._budget = Budget(job, settings.max_points)
        self._focal = max(view.camera.fx for view in job.scene.train)
        self._cameras = camera_positions(job.scene.train)
        self._batches = ImageBatches(job, settings, self._recipe)
        self._has_gaps = self._is_for_few_photos and are_few(job.scene.train)
        self._has_gaps &= self._batches.backdrop.kind == "none"
        self._open_sky = OpenSky(job.scene, self._recipe) if self._has_gaps else None
        self._step = Step(job, PhotometricLoss(settings.ssim_weight))
        if state is None:
            self._start()
        else:
            self._restore(state)

    def _plan(self, batches: float) -> None:
        self._planned_batches = batches
        self._recipe = self._unscaled.for_work(batches, len(self._job.scene.train), self._scarcity)

    @property
    def field(self) -> PointField:
        gaussians, multipliers = self._cloud.gaussians, self._cloud.multipliers
        if (far := self._surround) is not None:
            pairs = zip(gaussians.tensors().values(), far.tensors().values(), strict=True)
            gaussians = Gaussians(*map(torch.cat, pairs))
            multipliers = None if multipliers is None else pad(multipliers, (0, 0, 0, len(far)), value=1)
        return PointField(gaussians, multipliers, self._settings.antialiased)

    def step(self, step: int, progress: float) -> Losses:
        batches = expected_batches(self._job, step, progress)
        if not math.isclose(batches, self._planned_batches, rel_tol=0.01):
            self._plan(batches)
        self._keep_house(step, progress)
        self._degree = self._degree_at(step, progress)
        self._set_rates(progress)
        with_harmonics = self._degree > 0 and is_due(step + 1, self._recipe.harmonics_interval)

        def plainly() -> Losses:
            losses = self._step.take(self, step, progress)
            self._update(with_harmonics)
            self._restrain(step)
            return losses

        if not (self._replays.are_possible and self._is_replayable and self._pairs.is_measured):
            return plainly()
        choice = self._batches.choose(step, progress, self._recipe)

        def edit(recording: Recording) -> None:
            choice.enter(recording)
            recording.set("TileBlendArgs", min_transmittance=self._recipe.min_transmittance_at(progress))
            if self._recipe.dropout:
                recording.set("DropArgs", **self._dropout_of(step)._asdict())
            recording.set("RestrainArgs", **self._restraint(step)._asdict())
            self._cloud.optimizer.repeat(recording)

        kind = choice.camera.width, choice.camera.height, self._degree, with_harmonics
        return self._replays.take(kind if choice.photo.ignore is None else None, progress, plainly, edit)

    def _keep_house(self, step: int, progress: float) -> None:
        """What happens between steps: densification, and the room for a GPU's tile lists."""
        recipe, stride = self._recipe, self._batches.stride(progress, self._recipe)
        refines = self._gathered >= recipe.interval
        if refines or stride != self._stride:
            self._replays.forget()
            self._stride, self._pairs.is_measured = stride, False
        elif is_due(step, recipe.pair_interval) and self._pairs.is_measured and self._pairs.grow():
            self._replays.forget()
        if refines:
            self._job.ranks.sum(self._statistics.nan_to_num_(0, 0, 0))
            self._refine(step, progress)
            self._restart_statistics()
        self._gathered += 1

    def _dropout_of(self, number: int) -> Dropout:
        return Dropout.of_batch(self._job.seed, number, self._recipe.dropout)

    def batch(self, number: int, progress: float) -> ImageBatch:
        self._number = number
        return self._batches.choose(number, progress, self._recipe).batch(self._workspace)

    def render(self, batch: ImageBatch, progress: float, geometry: bool) -> BatchRendering:
        camera, recipe, workspace = batch.camera, self._recipe, self._workspace
        gaussians, antialiased = self._cloud.gaussians, self._settings.antialiased
        projection = Projection(
            gaussians, camera, workspace, self._degree, batch.blur, antialiased=antialiased
        )
        if recipe.dropout:
            drop(projection.splats, self._dropout_of(self._number))
        background = (0.0, 0.0, 0.0) if geometry else batch.background
        size, least_light = (camera.width, camera.height), recipe.min_transmittance_at(progress)
        facets = Facets(gaussians, projection, workspace) if geometry else None
        blending = blend(
            projection.splats, size, background, workspace, least_light, geometry, False, self._pairs, facets
        )

        def backward(feedback: RenderGradients) -> None:
            d_planes = feedback.d_color.permute(2, 0, 1)
            if feedback.d_totals is not None:
                d_planes = torch.cat([d_planes, feedback.d_totals.permute(2, 0, 1)])
            d_splats, seen = blending.backward(d_planes.contiguous())
            if facets:
                facets.backward(seen, self._cloud.gradients)
            self._gather(projection, d_splats, seen)

        color, totals = split_planes(blending.image)
        return BatchRendering(batch, color, totals if geometry else None, backward)

    def parameters(self) -> dict[str, Tensor]:
        return self._cloud.gaussians.tensors()

    def add_gradient(self, name: str, gradient: Tensor) -> None:
        touched = self._awaiting_harmonics if name == "sh_rest" else self._seen
        add_to_rows(getattr(self._cloud.gradients, name), touched, gradient)

    def _gather(self, projection: Projection, d_splats: Tensor, seen: Tensor) -> None:
        """Adds to the gradients and statistics of the points."""
        for mask in (self._seen, self._awaiting_harmonics) if self._degree else (self._seen,):
            unite(mask, seen, self._workspace)
        gradients, exponent = self._cloud.gradients, self._recipe.size_exponent
        projection.backward(d_splats, seen, gradients, self._statistics, exponent)

    def _degree_at(self, step: int, progress: float) -> int:
        """By the step too, so that a lengthened run keeps the bands that it has."""
        recipe = self._recipe
        reached = max(progress, step / recipe.short_run)
        return round(self._settings.sh_degree * ramp(reached, recipe.harmonics_from, recipe.all_harmonics_at))

    def _set_rates(self, progress: float) -> None:
        optimizer, recipe = self._cloud.optimizer, self._recipe
        landing = 1 - recipe.landing_drop * ramp(progress, recipe.landing_from, 1)
        mean_decay = recipe.mean_factor_at(progress, self._batches.side)
        other_decay = recipe.other_final ** ramp(progress, recipe.decay_from, 1)
        for name in optimizer.params:
            decay = mean_decay if name == "means" else recipe.rate_factor * other_decay
            trust = min(len(self._job.scene.train) / recipe.harmonics_views, 1) if name == "sh_rest" else 1
            optimizer.scale_rate(name, trust * landing * decay)

    def _update(self, with_harmonics: bool) -> None:
        ranks, gradients = self._job.ranks, self._cloud.gradients.tensors()
        d_harmonics = gradients.pop("sh_rest")
        seen = take_touched(self._seen, self._workspace)
        rows = dict.fromkeys(gradients, ranks.sum_rows(seen, list(gradients.values())))
        if with_harmonics:
            awaiting = take_touched(self._awaiting_harmonics, self._workspace, "awaiting_rows")
            rows["sh_rest"] = ranks.sum_rows(awaiting, [d_harmonics])
        self._cloud.optimizer.step(rows)

    def _restraint(self, step: int) -> Restraint:
        """Fading leaves only the needed points solid."""
        recipe = self._recipe
        return Restraint(
            in_full=is_due(step + 1, recipe.restraint_interval),
            least=min(math.log(recipe.least_pixels / self._focal / recipe.largest_scale), 0),
            elongation=math.log(recipe.most_elongation),
            fading=recipe.restraint_interval * recipe.opacity_decay * self._cloud.opacity_step,
        )

    def _restrain(self, step: int) -> None:
        restrain(self._cloud.gaussians, self._log_scale_limits, self._history, self._restraint(step))

    def _refine(self, step: int, progress: float) -> None:
        """Acts on the statistics gathered since the last call."""
        job, cloud, recipe = self._job, self._cloud, self._recipe
        # The history spans about a round of all views, so that no point is judged for not being looked at.
        batches, views = self._gathered * job.batches_of_all_ranks, len(job.scene.train)
        self._history.lerp_(
            self._statistics / batches, max(min(batches / views, 0.5), self._gathered / max(step, 1))
        )
        cloud.ages += self._statistics[:, s.VIEWS] / job.batches_of_all_ranks
        if progress < recipe.refine_until:
            grown = ramp(progress, 0, recipe.grow_until)
            room = max(self._budget.under(recipe) - len(self._surround or ()) - self._first_count, 0)
            target = round(self._first_count + room * grown)
            all_seen = step * job.batches_of_all_ranks >= views
            if self._open_sky is not None:
                cloud.gaussians.opacity_logits[self._open_sky.distances(cloud.gaussians.means) == 0] = _CLEAR
            plan = plan_densification(
                cloud.gaussians, self._history, target, all_seen, self._batches.side, recipe
            )
            sources, children = cloud.densify(plan, generator_for(job.seed, "densify", step))
            self._follow(sources, len(plan.cloned), len(plan.split))
            self._history[:, s.ERROR_SUM] *= torch.where(children, recipe.inherited_error, 1.0)
            self._history[:, s.WEIGHT_SUM] /= 1 + children

    def _follow(self, sources: Tensor, clones: int, splits: int) -> None:
        """The cloud's rows have become these."""
        prunes = len(self._history) + clones + splits - len(sources)
        self._history, self._awaiting_harmonics = self._history[sources], self._awaiting_harmonics[sources]
        for event, number in zip(_EVENTS, (clones, splits, prunes), strict=True):
            self._events[event] += number

    def _restart_statistics(self) -> None:
        self._statistics, self._gathered = torch.zeros_like(self._history), 0
        self._seen = torch.zeros_like(self._awaiting_harmonics)
        means, recipe = self._cloud.gaussians.means, self._recipe
        distances = camera_distances(means, self._cameras).clamp(min=1e-3)
        if self._settings.point_rate == "densification":
            self._cloud.rate_by_age_and_shape(distances[:, 0], self._focal)
        limits = recipe.largest_scale * distances
        if self._open_sky is not None:
            room = self._open_sky.distances(means)[:, None] / recipe.sky_clearance
            limits = limits.minimum(room + 1 / self._focal)
        self._log_scale_limits = limits.log()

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
            "ages": self._cloud.ages,
            "awaiting_harmonics": self._awaiting_harmonics,
            "log_scale_limits": self._log_scale_limits,
            "gathered": self._gathered,
            "surround": len(self._surround or ()),
            "first_count": self._first_count,
            **self._events,
        }

    def _first_points(self, generator: torch.Generator) -> tuple[Points, int]:
        """The points to start from, and how many of them to keep at most."""
        points, views, recipe = self._job.scene.points, self._job.scene.train, self._recipe
        most = math.ceil(recipe.first_share * self._budget.under(recipe))
        if not points or self._settings.start == "random":
            return random_points(views, most, recipe, generator), most
        if points.splat is not None:  # already trained
            return points, self._budget.most
        if self._batches.backdrop.kind == "none":
            return with_distant_points(points, self._job.scene, recipe), most
        return points, most

    def _first_surround(self) -> Gaussians | None:
        points, recipe = self._job.scene.points, self._recipe
        is_trained = points is not None and points.splat is not None
        if self._has_gaps and not is_trained and self._budget.under(recipe) >= recipe.dome_from:
            return dome_around(self._job.scene.train, recipe).map(lambda tensor: tensor.to(self._job.device))
        return None

    def _start(self) -> None:
        job, recipe, generator = self._job, self._recipe, generator_for(self._job.seed, "start")
        points, most = self._first_points(generator)
        gaussians, confidence = initial_gaussians(points, most, self._cameras, recipe, generator)
        if self._batches.backdrop.sky is not None:
            far = dome(self._batches.backdrop.sky.cpu(), job.scene.train, self._budget.under(recipe) // 4)
            gaussians = Gaussians(
                *map(torch.cat, zip(gaussians.tensors().values(), far.tensors().values(), strict=True))
            )
            confidence = torch.cat([confidence, torch.zeros(len(far))])
        order = spatial_order(gaussians.means)
        self._cloud = Cloud(gaussians.map(lambda tensor: tensor[order].to(job.device)), job.optimizer, recipe)
        self._cloud.ages = recipe.confident_age * confidence[order].sigmoid().to(job.device)
        if self._settings.point_rate == "confidence":
            self._cloud.rate_by_age()
        count = self._first_count = len(gaussians)
        self._history = torch.zeros(count, s.STATISTICS, device=job.device)
        self._awaiting_harmonics = torch.zeros(count, dtype=torch.bool, device=job.device)
        self._surround = self._first_surround()
        self._events = dict.fromkeys(_EVENTS, 0)
        self._restart_statistics()
        log.info("Points: %s at first", f"{count:,}")

    def _restore(self, state: State) -> None:
        job = self._job
        gaussians = PointField.from_state(state["field"], job.device).gaussians
        count = len(gaussians) - stored_count({"surround": 0} | state, "surround", len(gaussians) - 1)
        self._surround = gaussians.map(lambda tensor: tensor[count:].clone()) or None
        self._cloud = Cloud(gaussians.map(lambda tensor: tensor[:count]), job.optimizer, self._recipe)
        self._cloud.optimizer.load_state_dict(state["optimizer"])
        self._cloud.ages = stored_tensor(state, "ages", (count,), job.device)
        self._statistics = stored_tensor(state, "statistics", (count, s.STATISTICS), job.device)
        self._history = stored_tensor(state, "history", self._statistics.shape, job.device)
        self._awaiting_harmonics = stored_tensor(
            state, "awaiting_harmonics", (count,), job.device, torch.bool
        )
        self._seen = torch.zeros_like(self._awaiting_harmonics)
        self._log_scale_limits = stored_tensor(state, "log_scale_limits", (count, 1), job.device)
        self._gathered = stored_count(state, "gathered")
        self._first_count = stored_count(state, "first_count")
        self._events = {event: stored_count(state, event) for event in _EVENTS}
        job.ranks.leave_to_first(*self._running_sums())
