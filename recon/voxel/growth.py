"""The grid over a run: it starts coarse, and is pruned and split at ever longer intervals."""

import math
from dataclasses import replace

import torch

from recon.data.covering import covering_views
from recon.errors import InputError
from recon.field.protocol import Job, State
from recon.learning.schedule import expected_batches
from recon.learning.stored import stored_count
from recon.voxel.bounds import log_space
from recon.voxel.counts import Sight, count_views
from recon.voxel.field import VoxelField
from recon.voxel.recipe import Recipe
from recon.voxel.schedule import Schedule
from recon.voxel.settings import VoxelSettings
from recon.voxel.shading import CHANNELS
from recon.voxel.sizes import most_cells, training_pixels
from recon.voxel.trainer import TABLES, GridTrainer
from recon.voxel.values import GridValues
from recon.voxel.work import Work

COUNTED_VIEWS = 48
OBJECT_VIEWS = 3  # around an object, what fewer see is empty
FIRST_DENSITY = 1.0  # of the fine stage, at most; an opaque surface passes no gradient to what it hides
CELLS_A_RAY = 16  # with more, an unused cell cannot be told from one that no ray has met


class GrowingGrid:
    """`trainer` holds the present grid, and `recipe` is scaled to the run's length."""

    def __init__(
        self, settings: VoxelSettings, job: Job, recipe: Recipe, batch_factor: int, state: State | None
    ) -> None:
        self._settings, self._job, self._unscaled = settings, job, recipe
        self._batch_factor, self._pixels = batch_factor, training_pixels(job)
        self._most_cells = most_cells(settings, job)
        self._last_change = self._rays = self._tallied_rays = 0
        if state is None:
            self._plan(expected_batches(job, 0, 0))
            self._start()
        else:
            self._restore(state)

    @property
    def is_fine(self) -> bool:
        return self.trainer.shading != "diffuse"

    def before_step(self, step: int, progress: float, batches: float, rays: int) -> bool:
        """The run is now expected to take `batches`, and this step `rays`. True after a change of grid."""
        if (schedule := self.recipe.schedule) is None:
            return False
        ends_coarse_stage = not self.is_fine and step > 0 and schedule.ends_coarse_stage(step, progress)
        if is_due := ends_coarse_stage or schedule.is_change_due(step, progress, self._last_change):
            self._plan(batches)
            self._refine(self._budget(schedule, progress), self.is_fine or ends_coarse_stage)
            if ends_coarse_stage:
                self._begin_fine_stage()
            self._last_change, self._tallied_rays = step, 0
        self._rays, self._tallied_rays = self._rays + rays, self._tallied_rays + rays
        return is_due

    def _plan(self, batches: float) -> None:
        self._planned_batches = max(round(batches), 1)
        self.recipe = self._unscaled.for_work(Work(self._planned_batches, self._batch_factor, self._pixels))

    def _trainer_of(self, values: GridValues) -> GridTrainer:
        return GridTrainer(
            values, self._job.optimizer, self.recipe.rates, self._settings.voxel_rate == "visible"
        )

    def _start(self) -> None:
        settings, job, marching = self._settings, self._job, self.recipe.marching
        values = self.recipe.start.values(settings, job, marching.stepping(marching.coarse_min_alpha))
        if self.recipe.schedule is not None:  # or it only finds initial points, and takes no settings
            log_space(values.grid.space, job.scene)
        self.trainer, is_object = self._trainer_of(values), values.grid.space.kind == "bounded"
        min_views = settings.min_views or min(OBJECT_VIEWS, len(job.scene.train)) * is_object
        if settings.voxel_rate == "none" or not (min_views or settings.voxel_rate == "coarse"):
            return
        views = job.scene.train if settings.min_views else covering_views(job.scene.train, COUNTED_VIEWS)
        counts = count_views(values.grid, [view.camera for view in views], job.ranks)
        if counts.max() < max(min_views, 1):
            raise InputError(
                f"no part of the grid is seen by {max(min_views, 1)} views; check the "
                "poses, voxel.bounds and voxel.min_views"
            )
        frozen = counts < min_views
        self.trainer.counts = counts * ~frozen
        if is_object or settings.voxel_rate == "coarse":
            self.trainer.tables.set_view_counts(TABLES, self.trainer.counts)
        self.trainer.freeze(frozen[:, 0])

    def _budget(self, schedule: Schedule, progress: float) -> float:
        if self._settings.resolution:
            return self._most_cells * schedule.share_of_final(progress)
        return min(schedule.cells_after(self._rays), self._most_cells)

    def _refine(self, budget: float, sets_rates: bool) -> None:
        trainer, refining, grid = self.trainer, self.recipe.refining, self.trainer.grid
        self._job.ranks.sum(trainer.tallies)
        sight = Sight.of(grid, trainer.tallies, self._pixels / max(self._tallied_rays, 1))
        kept = refining.kept(grid, trainer.tallies)
        if CELLS_A_RAY * self._tallied_rays < len(grid) or not kept.any():
            kept = grid.present
        if self._settings.voxel_rate == "visible" and sets_rates:
            trainer.counts = grid.on_rows(sight.views)
            trainer.tables.set_multipliers(TABLES, grid.on_rows(self.recipe.rates.multipliers(sight)))
        trainer.resample(refining.refined(trainer.values, kept, sight, budget))

    def _begin_fine_stage(self) -> None:
        """Colours become features, which depend on the direction."""
        coarse, marching, shading = self.trainer, self.recipe.marching, self._settings.shading
        values = coarse.values
        self.trainer = self._trainer_of(
            replace(
                values,
                log_density=values.log_density.clamp(max=math.log(FIRST_DENSITY)),
                features=torch.nn.functional.pad(values.features[:, :3], (0, CHANNELS[shading] - 3)),
                shading=shading,
                stepping=marching.stepping(marching.min_alpha),
            )
        )
        if (
            self._settings.voxel_rate == "visible"
            and (rates := coarse.tables.multipliers("density")) is not None
        ):
            self.trainer.tables.set_multipliers(TABLES, rates)
            self.trainer.counts = coarse.counts

    def state_dict(self) -> State:
        """Without the field."""
        self._job.ranks.hand_in(self.trainer.tallies)
        return {
            "lattice": self.trainer.state_dict(),
            "planned_batches": self._planned_batches,
            "last_change": self._last_change,
            "rays": self._rays,
            "tallied_rays": self._tallied_rays,
        }

    def _restore(self, state: State) -> None:
        self._plan(stored_count(state, "planned_batches"))
        keys = "last_change", "rays", "tallied_rays"
        self._last_change, self._rays, self._tallied_rays = (stored_count(state, key) for key in keys)
        values = VoxelField.from_state(state["field"], self._job.device).values
        self.trainer = self._trainer_of(values.restepped(1 / self.recipe.marching.render_step))
        self.trainer.load_state_dict(state.get("lattice", {}))
        self._job.ranks.leave_to_first(self.trainer.tallies)
