"""Adam and AdamW for models that mix dense and sparse gradients."""

from typing import Any, Unpack

import torch
from torch.optim.optimizer import ParamsT

from recon.optim.base import CheckedOptimizer, Closure, TorchOptions, count_step, evaluate, next_rule
from recon.optim.reference import AdamRule, AdamTensors, Number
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
        **options: Unpack[TorchOptions],
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}, options
        )

    def _with_decay(self, rule: AdamRule, shrink: Number) -> AdamRule:
        return rule._replace(shrink_after=shrink)

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        loss = evaluate(closure)
        for group, param, grad in self._with_gradients(sparse=True):
            state = self._moments(param)
            rule = next_rule(group, state)
            rule = self._with_decay(rule._replace(weight_decay=0.0), 1 - rule.lr * rule.weight_decay)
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
            count_step(state, rule)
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
        **options: Unpack[TorchOptions],
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, **options)

    def _with_decay(self, rule: AdamRule, shrink: Number) -> AdamRule:
        # Adding ε after the bias correction is adding ε·√(1−β₂ᵗ) before it.
        return rule._replace(shrink_before=shrink, eps=rule.eps * rule.root_correction)
