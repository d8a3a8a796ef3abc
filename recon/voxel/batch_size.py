"""How many rays a batch has and, on a GPU, how much room their samples get."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from recon.field.protocol import Job, State
from recon.kernels.dispatch import backend_for
from recon.learning.memory import least_usable_bytes
from recon.learning.schedule import is_due
from recon.learning.stored import stored_count
from recon.voxel.marching import Room

INTERVAL = 16  # steps between changes of size
TOLERANCE = 0.05  # a smaller change is not made
LEAST_RAYS, MOST_RAYS = 64, 1 << 20
GPU_BATCH_BYTES = 2**28  # a GPU's batches grow by the root of its memory over this; not tuned
HEADROOM = 1.5  # the room for a batch, over what the first took
FULLEST_ROOM = 0.9


class BatchRule(Protocol):
    @property
    def first_rays(self) -> int: ...

    def factor(self, job: Job) -> int:
        """How many times a CPU's batch."""

    def wanted(self, rays: int, samples: int, factor: int, voxels: int) -> int:
        """The rays of a batch, given that the recent `rays` took these `samples`."""


@dataclass(frozen=True)
class SampleBudget:
    """Batches of a steady number of samples."""

    first_rays: int = 1024
    samples: int = 32_000  # at least
    samples_a_voxel: float = 0.07  # a larger grid needs larger batches for its voxels to share them
    ray_cost: int = 2  # in samples
    most_batch_factor: int = 16

    def factor(self, job: Job) -> int:
        """A card with more memory has more cores to fill, too."""
        if job.device.type != "cuda":
            return 1
        factor = math.sqrt(least_usable_bytes(job) / GPU_BATCH_BYTES)
        return min(max(round(factor), 1), self.most_batch_factor)

    def wanted(self, rays: int, samples: int, factor: int, voxels: int) -> int:
        budget = max(self.samples * factor, self.samples_a_voxel * voxels)
        return round(budget * rays / max(samples + self.ray_cost * rays, 1))


class BatchSize:
    """Follows a rule by what recent batches took. It calls `on_change` when buffers get other sizes."""

    def __init__(self, job: Job, rule: BatchRule, state: State | None, on_change: Callable[[], None]) -> None:
        self._job, self._rule, self._on_change = job, rule, on_change
        self.factor = rule.factor(job)
        self.wanted, self._recent_rays, self._recent_samples = rule.first_rays, 0, 0
        self.room: int | None = None  # in samples, once a GPU has measured it
        self._uncollected_samples = torch.zeros(1, dtype=torch.int64, device=job.device)
        if state is not None:
            self.wanted, self._recent_rays, self._recent_samples = (
                stored_count(state, key) for key in ("batch_rays", "recent_rays", "recent_samples")
            )
            self._exchange_recent(job.ranks.leave_to_first)

    @property
    def rays(self) -> int:
        return min(max(self.wanted, LEAST_RAYS), MOST_RAYS)

    def before_step(self, step: int, voxels: int) -> None:
        if is_due(step, INTERVAL):
            self._exchange_recent(self._job.ranks.sum)
            rays, samples = self._recent_rays, self._recent_samples
            wanted = self._rule.wanted(rays, samples, self.factor, voxels)
            is_crowded = self.room is not None and samples * self.rays > FULLEST_ROOM * self.room * rays
            if is_crowded or abs(wanted - self.wanted) > TOLERANCE * wanted:
                self.wanted = wanted
                self.measure_anew()
            self._recent_rays = self._recent_samples = 0
        self._recent_rays += self.rays * self._job.batches_per_step

    def measure_anew(self) -> None:
        """To follow each change of the grid or the pool."""
        self.room = None
        self._on_change()
        torch.cuda.empty_cache()  # blocks of the old sizes would pile up

    def room_for(self, weights: Tensor) -> Room | None:
        """A batch that gets none is to be `count`ed."""
        return None if self.room is None else Room(self.room, weights, self._uncollected_samples)

    def count(self, samples: int, weights: Tensor) -> None:
        self._recent_samples += samples
        if backend_for(weights) == "cuda":  # it has waited for this count, and will not for the next
            self.room = round(HEADROOM * samples) + 1

    def _exchange_recent(self, exchange: Callable[[Tensor], None]) -> None:
        recent = torch.tensor([self._recent_rays, self._recent_samples + int(self._uncollected_samples)])
        self._uncollected_samples.zero_()
        exchange(recent)
        self._recent_rays, self._recent_samples = recent.tolist()

    def state_dict(self) -> State:
        self._exchange_recent(self._job.ranks.hand_in)
        return {
            "batch_rays": self.wanted,
            "recent_rays": self._recent_rays,
            "recent_samples": self._recent_samples,
        }
