"""The grid over a run: it starts coarse, and changes by a plan that follows the run's length."""

from dataclasses import replace

from recon.field.protocol import Job, State
from recon.learning.schedule import expected_batches
from recon.learning.stored import stored_count
from recon.voxel.field import VoxelField
from recon.voxel.recipe import Recipe
from recon.voxel.settings import VoxelSettings
from recon.voxel.sizes import GridBudget, training_pixels
from recon.voxel.stages import Stages
from recon.voxel.timeline import Timeline


class GrowingGrid:
    """`trainer` holds the present grid, and `recipe` is scaled to the present plan."""

    def __init__(
        self, settings: VoxelSettings, job: Job, recipe: Recipe, batch_factor: int, state: State | None
    ) -> None:
        self._settings, self._job, self._unscaled = settings, job, recipe
        self._batch_factor, self._pixels = batch_factor, training_pixels(job)
        self._budget = GridBudget(settings, job)
        self._events = self._rays = 0  # the events so far, and the rays since the last
        if state is None:
            self._plan(expected_batches(job, 0, 0))
            self._budget.check(self._stages.sizes)
            self.trainer = self._stages.start()
        else:
            self._restore(state)

    @property
    def is_fine(self) -> bool:
        return self._events > 0

    def before_step(self, progress: float, batches: float, rays: int) -> bool:
        """The run is now expected to take `batches`, and this step `rays`. True after a change of grid."""
        if self.recipe.timeline is None:
            return False
        grid, is_lengthened = self.trainer.grid, self._is_lengthened(self.recipe.timeline, progress, batches)
        if is_lengthened:
            self._catch_up(self.recipe.timeline, batches)
        elif not self.is_fine:  # the coarse stage's pace decides the plan
            self._plan(batches)
        self._take_next_event(self.recipe.timeline, progress)
        self._rays += rays
        return is_lengthened or self.trainer.grid is not grid

    def _plan(self, batches: float) -> None:
        self._planned_batches = max(round(batches), 1)
        self.recipe = self._unscaled.for_work(self._planned_batches, self._batch_factor, self._pixels)
        self._stages = Stages(self._settings, self._job, self.recipe, self._budget.under(self.recipe.size))

    def _is_lengthened(self, timeline: Timeline, progress: float, batches: float) -> bool:
        return (
            batches > timeline.replan_ratio * self._planned_batches
            and self._events >= timeline.events_to_full_size(self._stages.doublings)
            and self._rays > timeline.rays_between_events
            and progress < timeline.replan_until
        )

    def _catch_up(self, timeline: Timeline, batches: float) -> None:
        """Plans anew, and refines the grid to the new plan's full size."""
        resolution = self._stages.sizes.resolution
        self._plan(batches)
        if (factor := min(self._stages.sizes.resolution / resolution, 2)) > 1:
            self.trainer = self._stages.advance(self.trainer, "upsample", self._rays, factor)
        self._events, self._rays = timeline.events_to_full_size(self._stages.doublings), 0

    def _take_next_event(self, timeline: Timeline, progress: float) -> None:
        # Under a time limit, a slow change of grid must not set off the next, nor overrun the end.
        has_time = self._rays > timeline.rays_between_events and progress < timeline.events_until
        for at, event in timeline.events(self._stages.doublings)[self._events :][:1]:
            if progress >= at and (self._job.seconds is None or has_time):
                self.trainer = self._stages.advance(self.trainer, event, self._rays)
                self._events, self._rays = self._events + 1, 0

    def state_dict(self) -> State:
        """Without the field."""
        self._job.ranks.hand_in(self.trainer.usage)
        return {
            "lattice": self.trainer.state_dict(),
            "planned_batches": self._planned_batches,
            "resolution": self._stages.sizes.resolution,
            "max_voxels": self._stages.sizes.max_voxels,
            "events": self._events,
            "event_rays": self._rays,
        }

    def _restore(self, state: State) -> None:
        self._plan(stored_count(state, "planned_batches"))
        stored = {key: stored_count(state, key, 2**31) for key in ("resolution", "max_voxels")}
        self._stages = replace(self._stages, sizes=replace(self._stages.sizes, **stored))
        self._budget.check(self._stages.sizes)
        self._events, self._rays = stored_count(state, "events"), stored_count(state, "event_rays")
        values = VoxelField.from_state(state["field"], self._job.device).values
        self.trainer = self._stages.trainer_of(values.restepped(1 / self.recipe.marching.render_step))
        self.trainer.load_state_dict(state.get("lattice", {}))
        self._job.ranks.leave_to_first(self.trainer.usage)
