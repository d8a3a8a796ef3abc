"""Where batches of rays come from: a pool of pixels, in front of a background."""

from collections.abc import Callable

from recon.background.model import Background
from recon.data.sampling import seed_for
from recon.field.protocol import Job, State
from recon.kernels.variables import Variable, derived
from recon.learning.schedule import is_due
from recon.learning.stored import stored_count
from recon.voxel.batch_size import BatchSize
from recon.voxel.pixels import DrawnRays, RaySampling
from recon.voxel.turns import Turns

CHANCE_INTERVAL = 128  # steps between updates of the pixels' chances


class RayBatches:
    """It calls `on_change` when the pool's tensors have been replaced."""

    def __init__(
        self,
        job: Job,
        sampling: RaySampling,
        size: BatchSize,
        state: State | None,
        on_change: Callable[[], None],
    ) -> None:
        self._job, self.size, self._on_change = job, size, on_change
        self._first_number = Variable[int](0)  # of this step's batches
        self.background = Background(job, sampling.random_background_until)
        turn = 0 if state is None else stored_count(state, "turn", len(job.scene.train) - 1)
        self._turns = Turns(job, turn)
        self.pool = self._turns.filled_pool(sampling)
        if state is not None:
            self.pool.load_state_dict(state.get("pool", {}))
            job.ranks.leave_to_first(self.pool.news)

    def before_step(self, step: int, progress: float, sampling: RaySampling) -> None:
        self._first_number.value = self._job.batches(step).start
        if is_due(step, CHANCE_INTERVAL):
            self.pool.refresh(self._job.ranks, sampling)
            self._on_change()
        if self._turns.advance(step, progress):
            del self.pool  # to make room for the next
            self.size.measure_anew()
            self.pool = self._turns.filled_pool(sampling)

    def draw(self, number: int, progress: float, point_color: float) -> DrawnRays:
        behind = self.background.behind_rays(progress)
        run_seed, place = self._job.seed, number - self._first_number.value
        seed = derived(self._first_number, lambda first: seed_for(run_seed, "rays", first + place))
        return self.pool.draw(self.size.rays, seed, behind, point_color)

    def state_dict(self) -> State:
        self._job.ranks.hand_in(self.pool.news)
        return {"pool": self.pool.state_dict(), "turn": self._turns.turn}
