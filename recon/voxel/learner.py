"""Fits a voxel grid to photos."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from recon.background.model import Background
from recon.cuda.recording import Recording
from recon.data.sampling import seed_for
from recon.field.protocol import Job, Report, State
from recon.field.render import BatchRendering, RenderGradients
from recon.field.step import Step
from recon.kernels import backend_for
from recon.kernels.workspace import Workspace
from recon.learning.replay import Losses, Replays
from recon.learning.schedule import expected_batches, is_due
from recon.learning.stored import stored_count
from recon.losses.rays import RayLoss
from recon.voxel.field import VoxelField
from recon.voxel.marching import Room
from recon.voxel.pixels import DrawnRays
from recon.voxel.recipe import Recipe
from recon.voxel.samples import Rays
from recon.voxel.scatter import Variation
from recon.voxel.settings import VoxelSettings
from recon.voxel.sizes import GridBudget, batch_factor
from recon.voxel.space import BRICK
from recon.voxel.stages import Stages
from recon.voxel.trainer import GridTrainer
from recon.voxel.turns import Turns
from recon.voxel.values import GridValues, RayPass

_TALLIES = ("events", "batch_rays", "event_rays", "recent_rays", "recent_samples")


class VoxelLearner:
    def __init__(
        self, settings: VoxelSettings, job: Job, state: State | None = None, recipe: Recipe | None = None
    ) -> None:
        self._settings, self._job = settings, job
        self._workspace = Workspace(job.device)
        self._replays = Replays(job)
        self._room: int | None = None  # for a batch's samples, on a GPU
        self._uncollected_samples = torch.zeros(1, dtype=torch.int64, device=job.device)
        views = job.scene.train
        self._pixels = sum(view.camera.width * view.camera.height for view in views)
        self._unscaled = recipe = recipe or Recipe()
        self._backdrop, self._budget = (
            Background(job, recipe.random_background_until),
            GridBudget(settings, job),
        )
        turn = 0 if state is None else stored_count(state, "turn", len(views) - 1)
        self._turns, self._batch_factor = Turns(job, self._pixels, turn), batch_factor(job, recipe)
        if state is None:
            self._plan(expected_batches(job, 0, 0))
        else:
            self._restore_plan(state)
        self._budget.check(self._stages.sizes)
        self._pool = self._turns.filled_pool(self._recipe)
        if state is None:
            self._trainer = self._stages.start()
            self._tallies = dict.fromkeys(_TALLIES, 0) | {"batch_rays": recipe.first_rays}
        else:
            values = VoxelField.from_state(state["field"], job.device).values
            values = _restepped(values, 1 / self._recipe.render_step)
            self._trainer = GridTrainer(values, job.optimizer, self._recipe, settings.voxel_rate == "visible")
            self._trainer.load_state_dict(state.get("lattice", {}))
            self._pool.load_state_dict(state.get("pool", {}))
            self._tallies = {key: stored_count(state, key) for key in _TALLIES}
            self._exchange_recent(job.ranks.leave_to_first, self._trainer.usage, self._pool.news)

    def _plan(self, batches: float) -> None:
        self._replays.forget()
        self._planned_batches = max(round(batches), 1)
        self._recipe = recipe = self._unscaled.for_work(
            self._planned_batches, self._batch_factor, self._pixels
        )
        self._step = Step(self._job, RayLoss(recipe.entropy, recipe.distortion))
        self._stages = Stages(self._settings, self._job, recipe, self._budget.under(recipe))

    def _restore_plan(self, state: State) -> None:
        self._plan(stored_count(state, "planned_batches"))
        stored = {key: stored_count(state, key, 2**31) for key in ("resolution", "max_voxels")}
        self._stages = replace(self._stages, sizes=replace(self._stages.sizes, **stored))

    def _follow_the_work(self, batches: float, progress: float) -> None:
        """The coarse stage's pace decides the plan. A run that is lengthened later refines its grid."""
        old, tallies, recipe = self._stages, self._tallies, self._recipe
        if tallies["events"] == 0:
            self._plan(batches)
        elif (
            batches > recipe.replan_ratio * self._planned_batches
            and tallies["events"] >= old.events_to_full_size
            and tallies["event_rays"] > recipe.rays_between_events
            and progress < recipe.replan_until
        ):
            self._plan(batches)
            factor = min(self._stages.sizes.resolution / old.sizes.resolution, 2)
            if factor > 1:
                self._trainer = self._stages.advance(self._trainer, "upsample", tallies["event_rays"], factor)
            tallies["events"], tallies["event_rays"] = self._stages.events_to_full_size, 0

    @property
    def field(self) -> VoxelField:
        values = _restepped(self._trainer.values, self._recipe.render_step)
        fills_gaps = values.grid.space.kind != "bounded" and self._backdrop.kind == "none"
        return VoxelField(values, self._trainer.tables.multipliers("density"), fills_gaps, self._backdrop.sky)

    def step(self, step: int, progress: float) -> dict[str, Tensor]:
        self._keep_house(step, progress)
        grid, batches = self._trainer.grid, expected_batches(self._job, step, progress)
        self._follow_the_work(batches, progress)
        self._change_grid(progress)
        if self._trainer.grid is not grid:
            self._resize_batches()
        rate_factor = self._recipe.rate_at(progress, batches, coarse=self._tallies["events"] == 0)
        return self._learn(step, progress, rate_factor)

    def coarse_step(self, step: int, progress: float) -> dict[str, Tensor]:
        """A step of a run that is all coarse stage: at the full rate, on the first grid."""
        self._keep_house(step, progress)
        return self._learn(step, progress, rate_factor=1)

    def _learn(self, step: int, progress: float, rate_factor: float) -> Losses:
        job, trainer, is_fine = self._job, self._trainer, self._tallies["events"] > 0

        def plainly() -> Losses:
            losses = self._step.take(self, step, progress)
            masked = self._settings.voxel_rate != "coarse" or is_fine
            trainer.step(rate_factor, masked, job.ranks, self._workspace)
            return losses

        def edit(recording: Recording) -> None:
            recording.set("DrawArgs", seed=seed_for(job.seed, "rays", step))
            trainer.repeat(recording, rate_factor)
            self._tallies["recent_rays"] += self._ray_count

        is_steady = is_fine and self._room is not None and self._settings.shading == "samples"
        kind = self._backdrop.behind_rays(progress) is None if is_steady else None
        return self._replays.take(kind, progress, plainly, edit)

    @property
    def _ray_count(self) -> int:
        return min(max(self._tallies["batch_rays"], 64), 1 << 20)

    def batch(self, number: int, progress: float) -> DrawnRays:
        pull = self._recipe.point_color if self._tallies["events"] else self._recipe.coarse_point_color
        seed = seed_for(self._job.seed, "rays", number)
        return self._pool.draw(self._ray_count, seed, self._backdrop.behind_rays(progress), pull)

    def render(self, batch: DrawnRays, progress: float, geometry: bool) -> BatchRendering:
        """Marching gives the geometry for nothing."""
        values = self._trainer.values
        thins = values.shading != "diffuse"  # it would leave too little of the coarse stage's fog
        rays = Rays(batch.origins, batch.directions, batch.offsets)
        room = None if self._room is None else Room(self._room, batch.weights, self._uncollected_samples)
        ray_pass = RayPass(values, rays, self._workspace, True, self._recipe.sure_weight * thins, room=room)
        self._tallies["recent_rays"] += len(batch.weights)
        if room is None:
            self._tallies["recent_samples"] += len(ray_pass.samples)
            if (
                backend_for(batch.weights) == "cuda"
            ):  # it has waited for this count, and will not for the next
                self._room = round(self._recipe.sample_headroom * len(ray_pass.samples)) + 1

        def backward(feedback: RenderGradients) -> None:
            assert feedback.d_totals is not None and feedback.errors is not None
            priors = batch.targets, self._variation(values)
            found = ray_pass.backward(
                feedback.d_color, feedback.d_totals.contiguous(), self._trainer.sinks, *priors
            )
            if found.network is not None:
                self._trainer.add_gradient("network", found.network)
            self._pool.record(batch, feedback.errors)

        path_across = BRICK * max(values.grid.space.size)
        return BatchRendering(batch, ray_pass.color.detach(), ray_pass.totals.detach(), backward, path_across)

    def parameters(self) -> dict[str, Tensor]:
        return self._trainer.parameters()

    def add_gradient(self, name: str, gradient: Tensor) -> None:
        self._trainer.add_gradient(name, gradient)

    def _resize_batches(self) -> None:
        """Also follows each change of the grid or the pool."""
        self._room = None
        self._replays.forget()
        torch.cuda.empty_cache()  # blocks of the old sizes would pile up

    def _variation(self, values: GridValues) -> Variation:
        density = self._recipe.density_variation_for(values.grid.space.kind, len(self._job.scene.train))
        return Variation(values.log_density, values.features, density, self._recipe.feature_variation)

    def _keep_house(self, step: int, progress: float) -> None:
        """What happens between steps: batch sizes, chances and turns of photos."""
        job, recipe, tallies = self._job, self._recipe, self._tallies
        if is_due(step, recipe.batch_interval):
            self._exchange_recent(job.ranks.sum)
            rays, samples = tallies["recent_rays"], tallies["recent_samples"]
            wanted = self._batch_rays(rays, samples)
            is_crowded = (
                self._room is not None and samples * self._ray_count > recipe.fullest_room * self._room * rays
            )
            if is_crowded or abs(wanted - tallies["batch_rays"]) > recipe.batch_tolerance * wanted:
                tallies["batch_rays"] = wanted
                self._resize_batches()
            tallies["recent_rays"] = tallies["recent_samples"] = 0
        if is_due(step, recipe.chance_interval):
            self._pool.refresh(job.ranks, recipe)
            self._replays.forget()
        if self._turns.advance(step, progress, recipe):
            del self._pool
            self._resize_batches()
            self._pool = self._turns.filled_pool(recipe)

    def _change_grid(self, progress: float) -> None:
        job, recipe, tallies = self._job, self._recipe, self._tallies
        # Under a time limit, a slow change of grid must not set off the next, nor overrun the end.
        has_time = tallies["event_rays"] > recipe.rays_between_events and progress < recipe.events_until
        for at, event in self._stages.events()[tallies["events"] :][:1]:
            if progress >= at and (job.seconds is None or has_time):
                self._trainer = self._stages.advance(self._trainer, event, tallies["event_rays"])
                tallies["events"] += 1
                tallies["event_rays"] = 0
        tallies["event_rays"] += tallies["batch_rays"] * job.batches_of_all_ranks

    def _batch_rays(self, rays: int, samples: int) -> int:
        """Given that the recent `rays` took these `samples`."""
        recipe = self._recipe
        least = recipe.samples if self._tallies["events"] else recipe.coarse_samples
        wanted = max(least * self._batch_factor, recipe.samples_a_voxel * self._trainer.grid.rows)
        return round(wanted * rays / max(samples + recipe.ray_cost * rays, 1))

    def report(self) -> Report:
        trainer = self._trainer
        scalars = {
            f"rates/{name}": rate for name, rate in (trainer.tables.rates() | trainer.network.rates()).items()
        }
        scalars["voxels/rays_a_batch"] = self._tallies["batch_rays"]
        scalars["voxels/resolution"] = float(trainer.grid.space.cells.max())
        report = Report(scalars)
        if (multipliers := trainer.tables.multipliers("density")) is not None:
            report.histograms["voxels/multipliers"] = multipliers
        if trainer.counts is not None:
            report.histograms["voxels/view_counts"] = trainer.counts
            report.images.update(_count_slices(trainer, trainer.counts))
        return report

    def _exchange_recent(self, exchange: Callable[..., None], *others: Tensor) -> None:
        self._tallies["recent_samples"] += int(self._uncollected_samples)
        self._uncollected_samples.zero_()
        keys = "recent_rays", "recent_samples"
        recent = torch.tensor([self._tallies[key] for key in keys])
        exchange(recent, *others)
        self._tallies.update(zip(keys, recent.tolist(), strict=True))

    def state_dict(self) -> State:
        self._exchange_recent(self._job.ranks.hand_in, self._trainer.usage, self._pool.news)
        parts = {
            "field": self.field.state_dict(),
            "lattice": self._trainer.state_dict(),
            "pool": self._pool.state_dict(),
        }
        plan = {
            "planned_batches": self._planned_batches,
            "resolution": self._stages.sizes.resolution,
            "max_voxels": self._stages.sizes.max_voxels,
        }
        return {**parts, **plan, **self._tallies, "turn": self._turns.turn}


def _restepped(values: GridValues, factor: float) -> GridValues:
    return replace(values, stepping=values.stepping.scaled(factor))


def _count_slices(trainer: GridTrainer, counts: Tensor) -> dict[str, Tensor]:
    """The middle slice along each axis."""
    grid, slices = trainer.grid, {}
    size = grid.space.cells.tolist()
    for axis, name in enumerate("xyz"):
        others = [other for other in range(3) if other != axis]
        chosen = (grid.cells[:, axis] == size[axis] // 2).nonzero()[:, 0]
        picture = counts.new_zeros(size[others[0]], size[others[1]])
        picture[grid.cells[chosen][:, others].unbind(1)] = counts[grid.corners[chosen, 0], 0] / counts.max()
        slices[f"view_counts/{name}"] = picture.T.flip(0)
    return slices
