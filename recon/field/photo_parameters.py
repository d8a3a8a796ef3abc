"""All that is learnt about each photo rather than about the scene: its pose's correction and its exposure."""

from typing import TypeVar

import torch
from torch import Tensor

from recon.field.batch import Batch
from recon.field.optimizer import FieldOptimizer, OptimizerSettings
from recon.field.protocol import Job, State
from recon.field.recipe import SHARED
from recon.field.stored import stored_tensor
from recon.field.transfers import rows_of

B = TypeVar("B", bound=Batch)
RATES = {  # of the tables that each name in `Job.refine` asks for
    "poses": {"turns": SHARED.turn_rate, "shifts": SHARED.shift_rate},
    "exposure": {"log_gains": SHARED.exposure_rate},
}


class PhotoParameters:
    """Owns `tables` of (views, 3), their optimizer, their sums over ranks and their stored state."""

    def __init__(self, job: Job, state: State | None = None) -> None:
        self._job, shape = job, (len(job.scene.train), 3)
        rates = {name: rate for kind in job.refine for name, rate in RATES[kind].items()}
        self.tables: dict[str, Tensor] = {}
        if not rates:
            return
        values = {
            name: torch.zeros(shape, device=job.device)
            if state is None
            else stored_tensor(state, name, shape, job.device)
            for name in rates
        }
        options = {"betas": SHARED.photo_betas, "eps": 1e-15, "per_row_steps": True}
        self._optimizer = FieldOptimizer(values, rates, OptimizerSettings(), "MaskedAdam", **options)
        if state is not None:
            self._optimizer.load_state_dict(state.get("optimizer", {}))
        for name, param in self._optimizer.params.items():
            self.tables[name] = param.detach().requires_grad_()
            self.tables[name].grad = param.grad

    def posed(self, batch: B) -> B:
        if "turns" not in self.tables:
            return batch
        turns, shifts = _rotations(self.tables["turns"]), self.tables["shifts"]
        return batch.moved(_of_views(turns, batch), _of_views(shifts, batch))

    def gains(self, batch: Batch) -> Tensor | None:
        """What each pixel's colour is multiplied by."""
        return _of_views(self.tables["log_gains"].exp(), batch) if "log_gains" in self.tables else None

    def step(self, progress: float) -> None:
        """Steps the photos that any rank has a gradient for."""
        for name, table in self.tables.items():
            assert table.grad is not None
            self._job.ranks.sum(table.grad)
            self._optimizer.scale_rate(name, SHARED.photo_final**progress)
            self._optimizer.step({name: rows_of((table.grad != 0).any(1))})

    def state_dict(self) -> State:
        if not self.tables:
            return {}
        tables = {name: table.detach() for name, table in self.tables.items()}
        return {**tables, "optimizer": self._optimizer.state_dict()}


def _of_views(table: Tensor, batch: Batch) -> Tensor:
    """On a CPU, the gradient of `index_select` is summed in a fixed order, and that of indexing is not."""
    return table[batch.views] if isinstance(batch.views, int) else table.index_select(0, batch.views)


def _rotations(turns: Tensor) -> Tensor:
    """(N, 3, 3) by Cayley's formula. A short vector is an axis times an angle; zero is no special case."""
    identity = torch.eye(3, device=turns.device)
    cross = torch.linalg.cross(identity[None], turns[:, None])
    return identity + (cross + cross @ cross / 2) / (1 + turns.square().sum(1) / 4)[:, None, None]
