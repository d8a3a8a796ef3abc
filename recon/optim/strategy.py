"""Gives gsplat's densification strategies a learning rate for each point."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recon.optim.per_point import PerPointAdam
from recon.optim.reference import per_row
from recon.optim.row_adam import RowAdam
from recon.optim.rows import Params, innermost

_ROWS = "recon_row_numbers"


@dataclass
class RatedStrategy:
    """Wraps a gsplat strategy, and is called as that is. Each point gets one multiplier on all its rates.

    Multipliers start at the `per_point_lr` of the means, or at 1, and are kept in the strategy's state.

    Args:
        boost: The factor on the multipliers of both children of a clone or a split.
        most: The largest multiplier that a boost or a rare view leads to.
        settle_views: The time constant, in views of a point, with which its multiplier relaxes to `1/√v`.
        memory: The visibility `v` is the share of about this many recent steps that saw the point.
    """

    strategy: Any
    boost: float = 1.3
    most: float = 6.0
    settle_views: float = 20.0
    memory: float = 100.0

    def __post_init__(self) -> None:
        if not (self.boost > 0 and self.most >= 1 and self.settle_views > 0 and self.memory >= 1):
            raise ValueError(
                f"boost and settle_views must be positive, and most and memory at least 1: {self}"
            )

    def __getattr__(self, name: str) -> Any:
        if name == "strategy":
            raise AttributeError(name)
        return getattr(self.strategy, name)

    def step_post_backward(
        self,
        params: Params,
        optimizers: Mapping[str, Optimizer],
        state: dict[str, Any],
        step: int,
        info: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        rated = {
            name: one for name, each in optimizers.items() if isinstance(one := innermost(each), RowAdam)
        }
        if not rated:
            raise TypeError(
                "RatedStrategy needs a PerPointAdam or a MaskedAdam; no other optimizer carries rates"
            )
        means = params["means"]
        if "point_rates" not in state:  # a dict, since a strategy edits the tensors at the top of its state
            state["point_rates"] = _first_rates(means, rated.get("means"))
        own = state["point_rates"]
        if len(own["rates"]) != len(means):
            raise ValueError(
                f"there are {len(own['rates'])} rates for {len(means)} points; only the strategy may resize"
            )
        self._relax(own["rates"], own["visibility"], _seen(info, means))

        # A strategy treats a frozen parameter as it does the others, so this one tells where each row went.
        numbers = params[_ROWS] = nn.Parameter(
            torch.arange(len(means), device=means.device), requires_grad=False
        )
        try:
            self.strategy.step_post_backward(params, optimizers, state, step, info, *args, **kwargs)
        finally:
            sources = params.pop(_ROWS)
        if sources is not numbers:
            rates, children = own["rates"][sources], sources.bincount()[sources] > 1
            boosted = (rates * self.boost).minimum(rates.clamp(min=self.most))
            own.update(rates=torch.where(children, boosted, rates), visibility=own["visibility"][sources])
        for name, optimizer in rated.items():
            _assign(optimizer, params[name], own["rates"].clone())

    def _relax(self, rates: Tensor, visibility: Tensor, seen: Tensor) -> None:
        visibility.lerp_(seen, 1 / self.memory)
        rates.lerp_(visibility.rsqrt().clamp_(max=self.most), seen * -math.expm1(-1 / self.settle_views))


def _first_rates(means: Tensor, optimizer: RowAdam | None) -> dict[str, Tensor]:
    ones = torch.ones(len(means), dtype=torch.float32, device=means.device)
    given = None if optimizer is None else optimizer._rate(optimizer.param_groups[0], means)
    return {"rates": ones.clone() if given is None else ones * given.mean(1).float(), "visibility": ones}


def _seen(info: dict[str, Any], means: Tensor) -> Tensor:
    """(N,): 1 for the points on some camera's screen, and 0 for the others."""
    if info.get("gaussian_ids") is not None:
        return means.new_zeros(len(means), dtype=torch.float32).index_fill_(0, info["gaussian_ids"], 1)
    return (info["radii"].reshape(-1, len(means), 2)[..., 0].amax(0) > 0).float()


def _assign(optimizer: RowAdam, param: Tensor, rates: Tensor) -> None:
    if isinstance(optimizer, PerPointAdam):
        optimizer.param_groups[0]["per_point_lr"] = per_row(rates, param)
    else:
        optimizer.state[param]["rate"] = per_row(rates, param)
