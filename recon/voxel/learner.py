"""Fits a voxel grid to photos."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from recon.field.backdrop import backdrop_of
from recon.field.memory import check_fits
from recon.field.protocol import Job, Report, State
from recon.field.sampling import generator_for
from recon.field.schedule import effort, is_due, ramp
from recon.field.stored import stored_count
from recon.field.transfers import upload
from recon.kernels.workspace import Workspace
from recon.voxel.bounds import kind_of
from recon.voxel.field import VoxelField
from recon.voxel.losses import LossWeights, ray_losses
from recon.voxel.pixels import PixelPool
from recon.voxel.recipe import Recipe, recipe_for
from recon.voxel.scatter import Variation
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS
from recon.voxel.stages import Stages
from recon.voxel.trainer import GridTrainer
from recon.voxel.values import GridValues, RayPass

POOL_BYTES = 2**30  # more photos than this take turns in the pool
POOL_INTERVAL = 1024  # steps between turns
RENDER_STEP = 0.5  # of a training step, whose coarseness the rays' random offsets average out
_TALLIES = ("events", "batch_rays", "event_rays", "recent_rays", "recent_samples")


class VoxelLearner:
    def __init__(
        self, settings: VoxelSettings, job: Job, state: State | None = None, recipe: Recipe | None = None
    ) -> None:
        self._settings, self._job = settings, job
        self._workspace = Workspace(job.device)
        self._background = torch.tensor(job.background, device=job.device)
        self._backdrop = backdrop_of(job.scene, job.background)
        views = job.scene.train
        pixels = sum(view.camera.width * view.camera.height for view in views)
        minutes = effort(job, steps_a_minute=3000)
        self._recipe = recipe or recipe_for(kind_of(job.scene, settings, job.background), pixels / minutes)
        self._turns = min(math.ceil(4 * pixels / min(POOL_BYTES, job.scene.cache_bytes or 1)), len(views))
        self._turn = 0 if state is None else stored_count(state, "turn", self._turns - 1)
        finest = settings.resolution or max(min(0.6 * math.sqrt(pixels / len(views)), 1024), 16)
        if state is None:
            self._sizes = _sizes(settings, minutes, finest, self._recipe)
        else:
            self._sizes = {
                key: stored_count(state, key, 2**31)
                for key in ("resolution", "max_voxels", "coarse_permille")
            }
        resolution, max_voxels, coarse_permille = self._sizes.values()
        voxel_bytes = 1.3 * 20 * (CHANNELS[settings.shading] + 1) + 200
        check_fits(
            max_voxels * voxel_bytes + resolution**3 / 4, job.device, "voxel.resolution or voxel.max_voxels"
        )
        self._stages = Stages(
            settings, job, self._recipe, resolution, max_voxels, coarse_permille / 1000, finest
        )
        self._pool = PixelPool(views[self._turn :: self._turns], job.device, self._recipe)
        if state is None:
            self._trainer = self._stages.start()
            self._tallies = dict.fromkeys(_TALLIES, 0) | {"batch_rays": 1024}
        else:
            values = VoxelField.from_state(state["field"], job.device).values
            self._trainer = GridTrainer(_restepped(values, 1 / RENDER_STEP), job.optimizer, self._recipe)
            self._trainer.load_state_dict(state.get("lattice", {}))
            self._pool.load_state_dict(state.get("pool", {}))
            self._tallies = {key: stored_count(state, key) for key in _TALLIES}
            self._exchange_recent(job.ranks.leave_to_first, self._trainer.usage, self._pool.news)

    @property
    def field(self) -> VoxelField:
        values = _restepped(self._trainer.values, RENDER_STEP)
        fills_gaps = values.grid.space.kind == "forward" and self._backdrop == "none"
        return VoxelField(values, self._trainer.tables.multipliers("density"), fills_gaps)

    def step(self, step: int, progress: float) -> dict[str, Tensor]:
        job, recipe = self._job, self._recipe
        self._keep_house(step, progress)
        results = [self._add_gradients(batch, progress) for batch in job.batches(step)]
        d_networks = [d_network for _, d_network in results if d_network is not None]
        d_network = torch.stack(d_networks).sum(0) if d_networks else None
        masked = self._settings.voxel_rate != "coarse" or self._tallies["events"] > 0
        rate_factor = 1 - ramp(progress, recipe.decay_from, 1)
        self._trainer.step(d_network, rate_factor, masked, job.ranks, self._workspace)
        terms = torch.stack([terms for terms, _ in results]).mean(0)
        return {"loss": terms.sum(), "mse": terms[0], "entropy": terms[1], "distortion": terms[2]}

    def _add_gradients(self, number: int, progress: float) -> tuple[Tensor, Tensor | None]:
        recipe, values, tallies = self._recipe, self._trainer.values, self._tallies
        generator = generator_for(self._job.seed, "rays", number)
        batch = self._pool.draw(min(max(tallies["batch_rays"], 64), 1 << 20), generator)
        # Thinning would make a GPU wait for the count, and leave too little of the coarse stage's fog.
        sure_weight = (
            recipe.sure_weight if values.shading != "diffuse" and self._job.device.type == "cpu" else 0.0
        )
        ray_pass = RayPass(values, batch.rays, self._workspace, training=True, sure_weight=sure_weight)
        rays, background = len(batch.weights), self._background
        if progress < {"plain": 0, "transparent": recipe.random_background_until, "none": 1}[self._backdrop]:
            background = upload(torch.rand(rays, 3, generator=generator), self._job.device)
        point_color = recipe.coarse_point_color if values.shading == "diffuse" else recipe.point_color
        weights = LossWeights(
            recipe.entropy, point_color, recipe.distortion / (4 * max(values.grid.space.size))
        )
        losses = ray_losses(ray_pass.color, ray_pass.totals, batch, background, weights)
        per_sample = 1 / max(len(ray_pass.samples), 1)
        variation = Variation(
            values.log_density,
            values.features,
            recipe.density_variation_for(values.grid.space.kind, len(self._job.scene.train)) * per_sample,
            recipe.feature_variation * per_sample,
        )
        d_network = ray_pass.backward(
            losses.d_color, losses.d_totals, self._trainer.sinks, losses.targets, variation
        )
        self._pool.record(batch, losses.errors)
        tallies["recent_rays"] += rays
        tallies["recent_samples"] += len(ray_pass.samples)
        return losses.terms, d_network

    def _keep_house(self, step: int, progress: float) -> None:
        """All that happens between steps: batch sizes, chances, turns of photos and changes of grid."""
        job, tallies = self._job, self._tallies
        if is_due(step, 16):
            self._exchange_recent(job.ranks.sum)
            rays, samples = tallies["recent_rays"], tallies["recent_samples"]
            cost = max(samples + 2 * rays, 1)  # a ray costs about two samples
            tallies["batch_rays"] = round(self._batch_samples() * rays / cost)
            tallies["recent_rays"] = tallies["recent_samples"] = 0
        if is_due(step, 128):
            self._pool.refresh(job.ranks)
        if is_due(step, POOL_INTERVAL) and self._turns > 1:
            self._turn = (self._turn + 1) % self._turns
            del self._pool
            self._pool = PixelPool(job.scene.train[self._turn :: self._turns], job.device, self._recipe)
        for at, event in self._stages.events()[tallies["events"] :][:1]:
            # Under a time limit, a slow change of grid must not set off the next, nor overrun the end.
            if progress >= at and (
                job.seconds is None or (tallies["event_rays"] > 200_000 and progress < 0.85)
            ):
                self._trainer = self._stages.advance(self._trainer, event, tallies["event_rays"])
                tallies["events"] += 1
                tallies["event_rays"] = 0
        tallies["event_rays"] += tallies["batch_rays"] * job.batches_of_all_ranks

    def _batch_samples(self) -> float:
        recipe = self._recipe
        least = recipe.samples if self._tallies["events"] else recipe.coarse_samples
        least *= recipe.gpu_batch_factor if self._job.device.type == "cuda" else 1
        return max(least, recipe.samples_a_voxel * self._trainer.grid.rows)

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
        keys = "recent_rays", "recent_samples"
        recent = torch.tensor([self._tallies[key] for key in keys])  # on the host, so as not to wait
        exchange(recent, *others)
        self._tallies.update(zip(keys, recent.tolist(), strict=True))

    def state_dict(self) -> State:
        self._exchange_recent(self._job.ranks.hand_in, self._trainer.usage, self._pool.news)
        parts = {
            "field": self.field.state_dict(),
            "lattice": self._trainer.state_dict(),
            "pool": self._pool.state_dict(),
        }
        return {**parts, **self._sizes, **self._tallies, "turn": self._turn}


def _restepped(values: GridValues, factor: float) -> GridValues:
    return replace(values, stepping=values.stepping.scaled(factor))


def _sizes(settings: VoxelSettings, minutes: float, finest: float, recipe: Recipe) -> dict[str, int]:
    resolution = settings.resolution or round(max(min(140 * minutes**0.29, finest), 16))
    return {
        "resolution": resolution,
        "max_voxels": settings.max_voxels or 24 * resolution**2,
        "coarse_permille": round(1000 * min(recipe.coarse_share / minutes**0.7, 0.25)),
    }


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
