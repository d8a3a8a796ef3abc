"""Adam for voxel grids, after DirectVoxGO."""

from typing import Any, Unpack

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from recon.optim.base import Group, TorchOptions, state_dtype
from recon.optim.row_adam import RowAdam
from recon.optim.sharded import whole
from recon.optim.update import broadcasts

SHARED_RATES = ("per_lr", "f_per_lr")
_CARRIER = "skip_nonfinite"  # a group key that every release has, and the published class lacks


class MaskedAdam(RowAdam):
    """Adam with a rate for each voxel, which can leave alone the voxels that no ray touched.

    Args:
        skip_zero_grad: An element whose gradient is exactly zero keeps its value and moments.
        weight_decay: L2 decay of the elements that are stepped.
        per_row_steps: Each row counts its own steps for the bias correction.
        skip_nonfinite: An element whose gradient is NaN, infinite or beyond 1e19 keeps its value and moments.

    Attributes:
        per_lr: Multiplies the rate of every parameter of its shape.
        f_per_lr: The same, for parameters that `per_lr` does not fit.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        *,
        skip_zero_grad: bool = False,
        weight_decay: float = 0.0,
        per_row_steps: bool = False,
        skip_nonfinite: bool = False,
        **options: Unpack[TorchOptions],
    ) -> None:
        self.per_lr: Tensor | None = None
        self.f_per_lr: Tensor | None = None
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "skip_zero_grad": skip_zero_grad,
            "weight_decay": weight_decay,
            "per_row_steps": per_row_steps,
            "skip_nonfinite": skip_nonfinite,
        }
        super().__init__(params, defaults, options)

    def set_pervoxel_lr(self, count: Tensor, param: Tensor | None = None) -> None:
        """Multiplies each voxel's rate by `count / count.max()`.

        Without `param`, `count` has the first parameter's shape and becomes `per_lr`. With it, the rate is
        that parameter's alone, and `count` may lack its channels: (N,) or (N, 1) for (N, C), and (X, Y, Z)
        or (1, 1, X, Y, Z) for (1, C, X, Y, Z).
        """
        params, count = self._params(), whole(count)
        target = params[0] if param is None else param
        if not any(target is known for known in params):
            raise ValueError("param is not a parameter of this optimizer")
        shape, ones = count.shape, (1,) * (target.ndim - count.ndim)
        if param is not None:
            count = count.reshape(shape + ones if shape == param.shape[: count.ndim] else ones + shape)
        if not (shape == target.shape if param is None else broadcasts(count.shape, target.shape)):
            raise ValueError(f"count has shape {tuple(shape)}, but the parameter has {tuple(target.shape)}")
        rate = count.detach().to(target.device, state_dtype(target))
        if rate.numel():
            low, high = rate.aminmax()
            if not (low >= 0 and 0 < high < torch.inf):
                raise ValueError(
                    f"count must be finite, not negative and not all zero; it spans {low} to {high}"
                )
            rate = rate / high
        if param is None:
            self.per_lr = rate
        else:
            self.state[param]["rate"] = rate
        self._accept_rate(rate)

    def _stored_rate(self, group: Group, param: Tensor) -> tuple[str, Any]:
        if (bound := super()._stored_rate(group, param)[1]) is None:
            for name in SHARED_RATES:
                if (rate := getattr(self, name)) is not None and rate.shape == param.shape:
                    return name, rate
        return "rate", bound

    def _rate(self, group: Group, param: Tensor) -> Tensor | None:
        rate = self._stored_rate(group, param)[1]
        return None if rate is None else rate.to(param.device)

    def _skips(self, group: Group) -> tuple[bool, bool]:
        masked = bool(group["skip_zero_grad"])
        return masked, masked and bool(group["per_row_steps"])

    def state_dict(self) -> dict[str, Any]:
        """torch.distributed.checkpoint keeps only state and groups, and loads only into what it finds here.

        So the last group has any rates once more, in a tuple, which it stores as one object. They join an old
        key, since a new one would be missing from older checkpoints. And since it takes a bound rate for a
        started state, the moments are started too.
        """
        self._follow_surgery()
        states = [self.state.get(param, {}) for param in self._params()]
        if any("exp_avg" not in state and "rate" in state for state in states):
            for group in self.param_groups:
                for param in filter(lambda param: param.requires_grad, group["params"]):
                    self._started(group, param)
        saved = super().state_dict() | {name: getattr(self, name) for name in SHARED_RATES}
        shared = {name: whole(saved[name]) for name in SHARED_RATES if saved[name] is not None}
        bound = {place: whole(state["rate"]) for place, state in enumerate(states) if "rate" in state}
        if shared or bound:
            last = saved["param_groups"][-1]
            last[_CARRIER] = last[_CARRIER], dict.fromkeys(SHARED_RATES) | shared, bound
        return saved

    def _restore_rates(self, state_dict: dict[str, Any]) -> None:
        params, last = self._params(), self.param_groups[-1]
        carried = last[_CARRIER]
        last[_CARRIER], shared, bound = carried if isinstance(carried, tuple) else (carried, {}, {})
        saved = shared | state_dict
        for name in SHARED_RATES:
            if (rate := saved.get(name)) is not None:
                user = next((param for param in params if param.shape == rate.shape), params[0])
                setattr(self, name, rate.to(user.device, state_dtype(user), copy=True))
            elif name in saved:
                setattr(self, name, None)
        if not any(name in state_dict for name in SHARED_RATES):
            for place, rate in bound.items():
                param = params[place]
                self.state[param]["rate"] = rate.to(param.device, state_dtype(param), copy=True)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {name: getattr(self, name) for name in SHARED_RATES}
