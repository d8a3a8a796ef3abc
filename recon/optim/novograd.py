"""NovoGrad (Ginsburg et al., 2019), in NVIDIA's form."""

from typing import Any, Unpack

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from recon.optim.base import (
    CheckedOptimizer,
    Closure,
    TorchOptions,
    count_step,
    evaluate,
    next_rule,
    state_dtype,
)
from recon.optim.reference import Number
from recon.optim.sharded import sharded_like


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
        **options: Unpack[TorchOptions],
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"grad_averaging": grad_averaging, "amsgrad": amsgrad}, options)

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        loss = evaluate(closure)
        for group, param, grad in self._with_gradients():
            state, dtype = self.state[param], state_dtype(param)
            if "exp_avg" not in state:
                state["step"] = 0
                state["exp_avg"] = torch.zeros_like(param, dtype=dtype)
                state["exp_avg_sq"] = param.new_zeros((), dtype=dtype)
            rule = next_rule(group, state)
            grad, v, (beta1, beta2) = grad.to(dtype), state["exp_avg_sq"], rule.betas
            squared_norm = sharded_like(grad.square().sum(), param)
            v.copy_(torch.where(v == 0, squared_norm, beta2 * v + (1 - beta2) * squared_norm))
            if group["amsgrad"]:
                if "max_exp_avg_sq" not in state:
                    state["max_exp_avg_sq"] = v.clone()
                v = state["max_exp_avg_sq"].clamp_(min=v)
            norm = v.sqrt() + rule.eps
            update = grad / (-norm if rule.maximize else norm)
            if isinstance(rule.weight_decay, Tensor) or rule.weight_decay:
                _add_scaled(update, param, rule.weight_decay)
            _add_scaled(state["exp_avg"].mul_(beta1), update, 1 - beta1 if group["grad_averaging"] else 1)
            _add_scaled(param, state["exp_avg"], -rule.lr)
            count_step(state, rule)
        return loss


def _add_scaled(total: Tensor, term: Tensor, factor: Number) -> None:
    if isinstance(factor, Tensor) or torch.compiler.is_compiling():  # an `alpha` is read on the host
        total.add_(term * factor)
    else:
        total.add_(term, alpha=factor)
