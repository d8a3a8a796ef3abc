"""Lookahead (Zhang et al., 2019), as timm has it."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from recon.optim.base import Group, untraced

SLOW = "slow_buffer"


class Lookahead(Optimizer):
    """Every `k` steps of `base_optimizer`, moves slow weights by `alpha` towards the parameters, and resets
    the parameters to them. The slow weights start as the parameters are after the first `k` steps.

    Groups and state are the base optimizer's own.
    """

    def __init__(self, base_optimizer: Optimizer, alpha: float = 0.5, k: int = 6) -> None:
        if not (0 <= alpha <= 1 and k >= 1):
            raise ValueError(f"alpha must be in [0, 1] and k at least 1; got {alpha} and {k}")
        base_optimizer.defaults.update(lookahead_alpha=alpha, lookahead_k=k, lookahead_step=0)
        self.__setstate__({"base_optimizer": base_optimizer, "_followed": set()})

    def __getstate__(self) -> dict[str, Any]:
        self._start_slow_weights()
        return {"base_optimizer": self.base_optimizer, "_followed": self._followed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.base_optimizer: Optimizer = state["base_optimizer"]
        self._followed: set[Tensor] = state["_followed"]  # the parameters whose slow weights are their own
        super().__setstate__({})
        self._complete_groups()

    def __getattr__(self, name: str) -> Any:
        if name == "base_optimizer" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.base_optimizer, name)

    def _complete_groups(self) -> None:
        for group in self.param_groups:
            for key in ("lookahead_alpha", "lookahead_k", "lookahead_step"):
                group.setdefault(key, self.defaults[key])

    def _stepped(self, groups: list[Group]) -> list[Tensor]:
        return [param for group in groups for param in group["params"] if self.state.get(param)]

    def _start_slow_weights(self) -> None:
        """Also anew for a parameter that was replaced, since its rows may be others now."""
        params = self._stepped(self.param_groups)
        for param in params:
            if SLOW in self.state[param] and param not in self._followed:
                self.state[param][SLOW] = param.detach().clone()
        self._followed = set(params)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments of the base optimizer's step."""
        untraced(self._start_slow_weights)()
        loss = self.base_optimizer.step(*args, **kwargs)
        untraced(self._count_step)()
        return loss

    def _count_step(self) -> None:
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            for param in params:
                if SLOW not in self.state[param]:
                    self.state[param][SLOW] = param.detach().clone()
            self._followed.update(params)
            group["lookahead_step"] += 1
            if group["lookahead_step"] % group["lookahead_k"] == 0:
                self._synchronise(group, params)

    def sync_lookahead(self) -> None:
        """Ends the round now, as before an evaluation."""
        self._start_slow_weights()
        for group in self.param_groups:
            self._synchronise(group, [param for param in self._stepped([group]) if SLOW in self.state[param]])

    @torch.no_grad()
    def _synchronise(self, group: Group, params: list[Tensor]) -> None:
        alpha = group["lookahead_alpha"] if group["lookahead_step"] > group["lookahead_k"] else 1.0
        for param in params:
            slow = self.state[param][SLOW] = self.state[param][SLOW].to(param.dtype)
            param.copy_(slow.lerp_(param, alpha))

    def add_param_group(self, param_group: Group) -> None:
        self.base_optimizer.add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        self._start_slow_weights()
        return self.base_optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.base_optimizer.load_state_dict(state_dict)
        self._complete_groups()
        self._followed = set(self._stepped(self.param_groups))
