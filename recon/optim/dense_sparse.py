"""Adam and AdamW for models that mix dense and sparse gradients."""

import math
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from recon.optim.base import CheckedOptimizer, Closure, evaluate
from recon.optim.reference import AdamRule, AdamTensors
from recon.optim.update import adam_step


class DenseSparseAdam(CheckedOptimizer):
    """Adam, then `p ← p·(1 − lr·weight_decay)`. A sparse gradient steps and decays only its entries."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def _with_decay(self, rule: AdamRule, shrink: float) -> AdamRule:
        return rule._replace(shrink_after=shrink)

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        loss = evaluate(closure)
        for group, param, grad in self._with_gradients(sparse=True):
            state, lr = self._moments(param), float(group["lr"])
            rule = AdamRule(lr, group["betas"], group["eps"], state["step"] + 1)
            rule = self._with_decay(rule, 1 - lr * group["weight_decay"])
            wholes = param, state["exp_avg"], state["exp_avg_sq"]
            if grad.is_sparse:
                grad = grad.coalesce()  # the update is not linear, so each entry must come once
                entries = tuple(grad.indices())
                parts = [whole[entries] for whole in wholes]
                adam_step(AdamTensors(parts[0], grad.values(), parts[1], parts[2]), rule)
                for whole, part in zip(wholes, parts, strict=True):
                    whole[entries] = part
            else:
                adam_step(AdamTensors(param, grad, wholes[1], wholes[2]), rule)
            state["step"] = rule.step
        return loss


class DenseSparseAdamW(DenseSparseAdam):
    """`torch.optim.AdamW`'s update. Of a sparse gradient, only the entries are decayed and stepped."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _with_decay(self, rule: AdamRule, shrink: float) -> AdamRule:
        # Adding ε after the bias correction is adding ε·√(1−β₂ᵗ) before it.
        return rule._replace(shrink_before=shrink, eps=rule.eps * math.sqrt(1 - rule.betas[1] ** rule.step))
