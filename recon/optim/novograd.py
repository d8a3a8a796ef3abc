"""NovoGrad (Ginsburg et al., 2019), in NVIDIA's form."""

from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from recon.optim.base import CheckedOptimizer, Closure, evaluate, state_dtype


class NvNovoGrad(CheckedOptimizer):
    """Momentum on gradients that are normalised by one running norm a tensor.

    Args:
        grad_averaging: Scales each new term of the momentum by `1 − β₁`.
        amsgrad: Normalises by the largest running norm so far.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.95, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0,
        grad_averaging: bool = False,
        amsgrad: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"grad_averaging": grad_averaging, "amsgrad": amsgrad})

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        loss = evaluate(closure)
        for group, param, grad in self._with_gradients():
            state, dtype, (beta1, beta2) = self.state[param], state_dtype(param), group["betas"]
            if not state:
                state["step"] = 0
                state["exp_avg"] = torch.zeros_like(param, dtype=dtype)
                state["exp_avg_sq"] = param.new_zeros((), dtype=dtype)
            state["step"] += 1
            grad, v = grad.to(dtype), state["exp_avg_sq"]
            squared_norm = grad.square().sum()
            v.copy_(torch.where(v == 0, squared_norm, beta2 * v + (1 - beta2) * squared_norm))
            if group["amsgrad"]:
                v = state["max_exp_avg_sq"] = torch.maximum(state.get("max_exp_avg_sq", v), v)
            update = grad / (v.sqrt() + group["eps"])
            if group["weight_decay"]:
                update.add_(param, alpha=group["weight_decay"])
            state["exp_avg"].mul_(beta1).add_(update, alpha=1 - beta1 if group["grad_averaging"] else 1)
            param.add_(state["exp_avg"], alpha=-float(group["lr"]))
        return loss
