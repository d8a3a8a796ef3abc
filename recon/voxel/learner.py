"""Fits a voxel grid to photos, with the parts that a recipe names."""

from recon.field.protocol import Job, Report, State
from recon.field.step import Step
from recon.kernels.workspace import Workspace
from recon.learning.replay import Losses, Replays
from recon.learning.schedule import expected_batches
from recon.voxel.batch_size import BatchSize
from recon.voxel.batches import RayBatches
from recon.voxel.field import VoxelField
from recon.voxel.growth import GrowingGrid
from recon.voxel.published import DVGO
from recon.voxel.recipe import Recipe
from recon.voxel.renderer import GridRenderer
from recon.voxel.report import grid_report
from recon.voxel.settings import VoxelSettings


class VoxelLearner:
    def __init__(
        self, settings: VoxelSettings, job: Job, state: State | None = None, recipe: Recipe | None = None
    ) -> None:
        recipe = recipe or (DVGO if settings.preset == "dvgo" else Recipe())
        settings = settings.model_copy(update=recipe.settings)
        self._settings, self._job = settings, job
        self._workspace, self._replays = Workspace(job.device), Replays(job)
        self._size = BatchSize(job, recipe.batch, state, self._replays.forget)
        self._grid = GrowingGrid(settings, job, recipe, self._size.factor, state)
        self._batches = RayBatches(job, self._grid.recipe.sampling, self._size, state, self._replays.forget)
        self._renderer = GridRenderer(job, self._grid, self._batches, self._workspace)
        self._step = Step(job, self._renderer.loss)

    @property
    def field(self) -> VoxelField:
        trainer, background = self._grid.trainer, self._batches.background
        values = trainer.values.restepped(self._grid.recipe.marching.render_step)
        fills_gaps = values.grid.space.kind != "bounded" and background.kind == "none"
        return VoxelField(values, trainer.tables.multipliers("density"), fills_gaps, background.sky)

    def step(self, step: int, progress: float) -> Losses:
        self._prepare(step, progress)
        trainer, is_fine = self._grid.trainer, self._grid.is_fine

        def descend() -> Losses:
            losses = self._step.take(self._renderer, step, progress)
            trainer.step(is_fine or self._settings.voxel_rate != "coarse", self._job.ranks, self._workspace)
            return losses

        is_steady = is_fine and self._size.room is not None and self._settings.shading != "harmonics"
        kind = self._batches.background.behind_rays(progress) is None if is_steady else None
        return self._replays.take(kind, progress, descend)

    def _prepare(self, step: int, progress: float) -> None:
        """Sets all that varies from step to step."""
        grid, size, batches = self._grid, self._size, expected_batches(self._job, step, progress)
        size.before_step(step, grid.trainer.grid.rows)
        self._batches.before_step(step, progress, grid.recipe.sampling)
        if grid.before_step(step, progress, batches, size.wanted * self._job.batches_of_all_ranks):
            size.measure_anew()
        grid.trainer.scale_rates(grid.recipe.decay.factor(progress, batches, grid.is_fine))

    def report(self) -> Report:
        return grid_report(self._grid.trainer, self._size.wanted)

    def state_dict(self) -> State:
        parts = self._size.state_dict() | self._grid.state_dict() | self._batches.state_dict()
        return {"field": self.field.state_dict(), **parts}
