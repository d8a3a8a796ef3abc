"""What one Adam step is given, and the step in plain PyTorch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

SQUARE_FITS = 1e19  # a larger gradient would make a float32 `exp_avg_sq` infinite

Number = Any  # a float. Where `step` is a tensor, no kernel runs, and any of these may be a tensor too


class AdamRule(NamedTuple):
    lr: Number
    betas: tuple[Number, Number]
    eps: Number
    step: int | Tensor  # this one included
    weight_decay: Number = 0.0  # L2
    shrink_before: Number = 1.0  # decoupled decay: factors on the parameter around the update
    shrink_after: Number = 1.0
    skip_zero_elements: bool = False
    skip_zero_rows: bool = False
    skip_nonfinite: bool = False
    clear_grad: bool = False
    maximize: bool = False
    taper: tuple[float, float, float] | None = None  # slope, low and high
    next_step_size: Callable[[], float] | None = None  # for a replay of the kernel

    @property
    def root_correction(self) -> Number:
        """√(1−β₂ᵗ)"""
        correction = _one_minus_power(self.betas[1], self.step)
        return correction.sqrt() if isinstance(correction, Tensor) else math.sqrt(correction)

    @property
    def bias_correction(self) -> Number:
        return self.root_correction / _one_minus_power(self.betas[0], self.step)


class AdamTensors(NamedTuple):
    param: Tensor
    grad: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    row_steps: Tensor | None = None  # (N,) int32; where given, it replaces `AdamRule.step`
    rate: Tensor | None = None  # has as many dimensions as `param`, and broadcasts to it


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """(N,) values as (N, 1, ...), to broadcast over `like`."""
    return values.reshape(like.shape[:1] + (1,) * (like.ndim - 1))


def reference_step(tensors: AdamTensors, rule: AdamRule, visible: Tensor | None = None) -> None:
    if visible is None:
        masked_step(tensors, rule)
    else:
        step_copies_of_rows(tensors, rule, visible, masked_step)


def without_padding(rows: Tensor, count: int) -> Tensor:
    return rows if rows.dtype == torch.bool else rows[(rows >= 0) & (rows < count)]


def as_mask(rows: Tensor, count: int) -> Tensor:
    if rows.dtype == torch.bool:
        return rows
    slots = torch.where((rows >= 0) & (rows < count), rows, count)  # padding goes to a spare entry
    return rows.new_zeros(count + 1, dtype=torch.bool).index_fill_(0, slots, True)[:count]


def step_copies_of_rows(
    tensors: AdamTensors, rule: AdamRule, visible: Tensor, step: Callable[[AdamTensors, AdamRule], None]
) -> None:
    visible = without_padding(visible, len(tensors.param))
    rate = None if tensors.rate is None else tensors.rate.expand_as(tensors.param)[visible]
    row_steps = None if tensors.row_steps is None else tensors.row_steps[visible]
    param, grad, exp_avg, exp_avg_sq = (tensor[visible] for tensor in tensors[:4])
    part = AdamTensors(param, grad, exp_avg, exp_avg_sq, row_steps, rate)
    step(part, rule)
    for whole, rows in zip(tensors[:5], part, strict=False):
        if whole is not None and rows is not None and (rule.clear_grad or whole is not tensors.grad):
            whole[visible] = rows


def masked_step(tensors: AdamTensors, rule: AdamRule, mask: Tensor | None = None) -> None:
    """Reads no tensor's value on the host, and costs all rows."""
    param, grad, m, v, row_steps, rate = tensors
    if param.numel() == 0:
        return
    p, g = param.to(m.dtype), grad.to(m.dtype)
    beta1, beta2 = rule.betas

    moves = listed = torch.ones((), dtype=torch.bool, device=p.device) if mask is None else per_row(mask, p)
    if rule.skip_zero_rows:
        moves = moves & per_row((g != 0).reshape(*g.shape[:1], -1).any(-1), p)
    if row_steps is not None:
        row_steps += moves.reshape(-1) & (row_steps < torch.iinfo(torch.int32).max)
        rule = rule._replace(step=per_row(row_steps, p))
    if isinstance(rule.step, Tensor):
        rule = rule._replace(step=rule.step.to(m.dtype))
    if rule.skip_zero_elements:
        moves = moves & (g != 0)
    if rule.skip_nonfinite:
        moves = moves & (g.abs() < SQUARE_FITS)

    if rule.maximize:
        g = -g
    if isinstance(rule.weight_decay, Tensor) or rule.weight_decay:
        g = g + rule.weight_decay * p
    new_m = beta1 * m + (1 - beta1) * g
    new_v = beta2 * v + (1 - beta2) * g * g
    step_size = rule.lr * rule.bias_correction * (1.0 if rate is None else rate)
    if rule.taper:
        slope, low, high = rule.taper
        step_size = step_size * (slope * ((low + high) / 2 - p.clamp(low, high))).exp()
    new_p = (p * rule.shrink_before - step_size * new_m / (new_v.sqrt() + rule.eps)) * rule.shrink_after

    for tensor, new in ((param, new_p), (m, new_m), (v, new_v)):
        tensor.copy_(torch.where(moves, new, tensor))
    if rule.clear_grad:
        grad.masked_fill_(listed, 0)


def log_beta(beta: Number) -> Number:
    return beta.clamp(min=1e-30).log() if isinstance(beta, Tensor) else math.log(max(beta, 1e-30))


def _one_minus_power(beta: Number, exponent: int | Tensor) -> Number:
    return -torch.expm1(exponent * log_beta(beta)) if isinstance(exponent, Tensor) else 1 - beta**exponent
