"""Adam for point clouds, after InstantSplat."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from recon.optim.base import Closure, Group, RowAdam, state_dtype
from recon.optim.reference import AdamTensors, per_row


def confidence_to_lr(confidence: Tensor, low: float = 1.0, high: float = 100.0) -> Tensor:
    """InstantSplat's `per_point_lr`, (N, 1), from N confidence logits: doubtful points move faster."""
    return (low + (high - low) * torch.sigmoid(-confidence.detach())).reshape(-1, 1)


class PerPointAdam(RowAdam):
    """Adam whose rate is multiplied, row by row, by the group's `per_point_lr` of shape (N, 1, ...).

    Args:
        weight_decay: L2 decay of the points that are stepped.
        skip_zero_grad: A point whose whole gradient is zero keeps its values and state.
        adapt_lr: After each step, multiplies `per_point_lr` in place by `0.99 + 0.02·sigmoid(x)`. With
            "magnitude", x is the norm of the point's gradient. With "relative", it is the log of that norm
            less the mean over the stepped points.
        lr_bounds: The range to which `adapt_lr` holds the multipliers that it changes.
        per_row_steps: Each point counts its own steps for the bias correction.
        skip_nonfinite: An element whose gradient is NaN, infinite or beyond 1e19 keeps its value and moments.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        skip_zero_grad: bool = False,
        adapt_lr: Literal["magnitude", "relative"] | None = None,
        lr_bounds: tuple[float, float] = (0.1, 100.0),
        per_row_steps: bool = False,
        skip_nonfinite: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "per_point_lr": None,
            "skip_zero_grad": skip_zero_grad,
            "adapt_lr": adapt_lr,
            "lr_bounds": lr_bounds,
            "per_row_steps": per_row_steps,
            "skip_nonfinite": skip_nonfinite,
        }
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["adapt_lr"] not in (None, "magnitude", "relative"):
            raise ValueError(f"adapt_lr must be None, 'magnitude' or 'relative'; got {group['adapt_lr']!r}")
        bounds = group["lr_bounds"]
        if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1]:
            raise ValueError(f"lr_bounds must be (low, high) with 0 <= low <= high; got {bounds}")

    def _rate(self, group: Group, param: Tensor) -> Tensor | None:
        rate, shape = group["per_point_lr"], param.shape[:1] + (1,) * (param.ndim - 1)
        if rate is None:
            if not group["adapt_lr"]:
                return None
            rate = group["per_point_lr"] = param.new_ones(shape, dtype=state_dtype(param))
        if not isinstance(rate, Tensor):
            raise TypeError(f"per_point_lr must be a tensor; got {type(rate).__name__}")
        if rate.device != param.device:
            raise ValueError(f"per_point_lr is on {rate.device}, but its parameter is on {param.device}")
        if rate.shape != shape:
            raise ValueError(f"per_point_lr must have shape {tuple(shape)}; got {tuple(rate.shape)}")
        return rate

    def _skips(self, group: Group) -> tuple[bool, bool]:
        return False, bool(group["skip_zero_grad"])

    def _plan_rates(self, group: Group, tensors: AdamTensors, rows: Tensor | None) -> Closure | None:
        rate = tensors.rate
        if not group["adapt_lr"] or rate is None or tensors.param.numel() == 0:
            return None
        norms = _gradient_norms(group, tensors, rows)
        seen = (norms > 0) & (norms < torch.inf)
        signal = norms
        if group["adapt_lr"] == "relative":
            logs = torch.where(seen, norms, 1).log()
            signal = logs - logs.sum() / seen.sum()
        factor, seen = per_row(0.99 + 0.02 * torch.sigmoid(signal), rate), per_row(seen, rate)
        return lambda: rate.copy_(torch.where(seen, (rate * factor).clamp(*group["lr_bounds"]), rate))

    def _restore_rates(self, state_dict: dict[str, Any]) -> None:
        moved: dict[tuple[Tensor, torch.device], Tensor] = {}  # groups that shared a tensor still do
        for group in self.param_groups:
            if isinstance(rate := group["per_point_lr"], Tensor) and group["params"]:
                device = group["params"][0].device
                group["per_point_lr"] = moved.setdefault((rate, device), rate.to(device))


def _gradient_norms(group: Group, tensors: AdamTensors, rows: Tensor | None) -> Tensor:
    """(N,), with decay included, and zero for the points that this step leaves alone."""
    count, dtype = math.prod(tensors.param.shape[:1]), tensors.exp_avg.dtype
    grad = tensors.grad.reshape(count, -1).to(dtype)
    decayed = grad
    if group["weight_decay"]:
        decayed = grad.add(tensors.param.reshape(count, -1), alpha=group["weight_decay"])
    norms = torch.linalg.vector_norm(decayed, dim=1)
    if group["weight_decay"] and group["skip_zero_grad"]:
        norms = torch.where((grad != 0).any(1), norms, 0)
    if rows is None:
        return norms
    if rows.dtype != torch.bool:  # padding goes to a spare entry
        slots = torch.where((rows >= 0) & (rows < count), rows, count)
        rows = rows.new_zeros(count + 1, dtype=torch.bool).index_fill_(0, slots, True)[:count]
    return torch.where(rows, norms, 0)
