"""Photos that do not all fit in the pool of pixels take turns in it."""

from itertools import accumulate

from recon.data.read_ahead import ReadAhead
from recon.field.protocol import Job
from recon.learning.schedule import is_due
from recon.voxel.pixels import PixelPool, RaySampling
from recon.voxel.sizes import host_room, pool_turns, training_pixels

INTERVAL = 1024  # steps between turns
READ_AHEAD_INTERVAL = 16
FILLING_SHARE = 0.1  # of a time limit


class Turns:
    def __init__(self, job: Job, turn: int) -> None:
        self._job, self._count, self._ahead = job, pool_turns(job, training_pixels(job)), ReadAhead()
        self.turn = turn % self._count
        self._filled_at: float | None = None  # the progress, until the step after shows what that cost
        self._not_before = 0.0

    def advance(self, step: int, progress: float) -> bool:
        """To be called before each step. Returns whether the pool is to be filled anew.

        Under a time limit, slow fillings come less often. Progress times them alike on every rank.
        """
        if self._count == 1:
            return False
        if self._filled_at is not None and self._job.seconds is not None:
            self._not_before = self._filled_at + (progress - self._filled_at) / FILLING_SHARE
        self._filled_at = None
        if is_due(step, INTERVAL) and progress >= self._not_before:
            self.turn, self._filled_at = (self.turn + 1) % self._count, progress
            return True
        if is_due(step, READ_AHEAD_INTERVAL) and not self._job.scene.fits_in_memory:
            self._read_ahead()
        return False

    def filled_pool(self, sampling: RaySampling) -> PixelPool:
        job = self._job
        pool = PixelPool(job.scene.train, self._chosen(self.turn), job.device, sampling, self._ahead.photo)
        self._ahead.expect([])
        return pool

    def _chosen(self, turn: int) -> range:
        return range(turn % self._count, len(self._job.scene.train), self._count)

    def _read_ahead(self) -> None:
        """As much of the next turn as a pool in main memory would hold."""
        views, room = [self._job.scene.train[n] for n in self._chosen(self.turn + 1)], host_room(self._job)
        totals = accumulate((view.nbytes for view in views), initial=0)
        self._ahead.expect(view for view, before in zip(views, totals, strict=False) if before < room)
