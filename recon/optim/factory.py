"""Builds an optimizer from its name, with decay and rates chosen by parameter name."""

import inspect
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from torch import distributed, nn, optim

from recon.optim.base import Group, evaluate
from recon.optim.dense_sparse import DenseSparseAdam, DenseSparseAdamW
from recon.optim.lookahead import Lookahead
from recon.optim.masked import MaskedAdam
from recon.optim.novograd import NvNovoGrad
from recon.optim.per_point import PerPointAdam

logger = logging.getLogger(__name__)

_TORCH_CHOICES: dict[str, tuple[type[optim.Optimizer], dict[str, Any]]] = {
    "sgd": (optim.SGD, {"nesterov": True}),
    "nesterov": (optim.SGD, {"nesterov": True}),
    "momentum": (optim.SGD, {"nesterov": False}),
    "adam": (optim.Adam, {}),
    "adamw": (optim.AdamW, {}),
}
CHOICES: dict[str, tuple[type[optim.Optimizer], dict[str, Any]]] = {
    **_TORCH_CHOICES,
    **{f"fused{name}": (kind, fixed | {"fused": True}) for name, (kind, fixed) in _TORCH_CHOICES.items()},
    **{
        kind.__name__.lower(): (kind, {})
        for kind in (MaskedAdam, PerPointAdam, DenseSparseAdam, DenseSparseAdamW, NvNovoGrad)
    },
}


def choose(name: str) -> tuple[type[optim.Optimizer], dict[str, Any]]:
    """The class for a name, and the keywords that the name implies. Case, `_` and `-` are ignored."""
    try:
        return CHOICES[re.sub("[_-]", "", name.lower())]
    except KeyError:
        raise ValueError(f"unknown optimizer {name!r}; choose from {', '.join(CHOICES)}") from None


def keywords(name: str) -> Collection[str]:
    return inspect.signature(choose(name)[0]).parameters.keys()


def build_optimizer(name: str, groups: list[Group], **options: Any) -> optim.Optimizer:
    kind, implied = choose(name)
    if kind is optim.SGD:
        options.pop("eps", None)
        if not options.get("momentum"):  # torch refuses Nesterov's step without momentum; it is plain SGD
            implied = implied | {"nesterov": False}
    optimizer = kind(groups, **(implied | options))
    if implied.get("fused"):
        optimizer.register_step_pre_hook(_before_fused_step)
    return optimizer


def _before_fused_step(optimizer: optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Torch's fused CPU kernels pair elements by their place in memory, whatever the strides say."""
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    loss = evaluate(closure)
    for group in optimizer.param_groups:
        for param in group["params"]:
            if param.grad is not None and not param.grad.is_sparse and param.grad.stride() != param.stride():
                param.grad = param.new_empty_strided(param.shape, param.stride()).copy_(param.grad)
    return args[:1], kwargs | {"closure": lambda: loss}


def add_weight_decay(
    model: nn.Module,
    weight_decay: float,
    no_decay_list: Collection[str] = (),
    filter_bias_and_bn: bool = True,
) -> list[list[Any]]:
    """`[name, param, decay]` for each trainable parameter.

    Decay is 0 for the names listed and, under the filter, for 1-D parameters and names that end in `.bias`.
    """

    def is_exempt(name: str, param: nn.Parameter) -> bool:
        return name in no_decay_list or (filter_bias_and_bn and (param.ndim == 1 or name.endswith(".bias")))

    return [
        [name, param, 0 if is_exempt(name, param) else weight_decay]
        for name, param in model.named_parameters()
        if param.requires_grad
    ]


def add_different_lr(
    named_param_tuples_or_model: Iterable[Sequence[Any]] | nn.Module,
    diff_lr_names: Collection[str],
    diff_lr: float | None,
    default_lr: float,
) -> list[list[Any]]:
    """`[name, param, decay, lr]`, with `diff_lr` where a pattern is found in the name.

    A model in place of the list gets no decay.
    """
    entries = named_param_tuples_or_model
    if isinstance(entries, nn.Module):
        entries = add_weight_decay(entries, 0)
    patterns = [diff_lr_names] if isinstance(diff_lr_names, str) else diff_lr_names
    return [
        [name, param, decay, diff_lr if any(re.search(pattern, name) for pattern in patterns) else default_lr]
        for name, param, decay in entries
    ]


def create_optimizer_params_group(named_param_tuples_with_lr: Iterable[Sequence[Any]]) -> list[Group]:
    """One group for each decay and rate, in the order that the published factory's checkpoints have."""
    by_decay: dict[float, dict[float, list[nn.Parameter]]] = {}
    for _, param, decay, lr in named_param_tuples_with_lr:
        by_decay.setdefault(decay, {}).setdefault(lr, []).append(param)
    return [
        {"params": params, "weight_decay": decay, "lr": lr}
        for decay, by_lr in by_decay.items()
        for lr, params in by_lr.items()
    ]


def create_optimizer(
    args: Any, model: nn.Module, filter_bias_and_bn: bool = True, return_group: bool = False
) -> Any:
    """The optimizer `args.opt` for a model, or with `return_group` only its parameter groups.

    `args` is an object or a dict. It has `opt`, `lr`, `weight_decay` and, for SGD, `momentum`. It may have
    `opt_eps`, `opt_betas`, `opt_args` (more keywords) and `different_lr` (`enable`, `module_names`, `lr`).
    The prefix `lookahead_` on a name wraps that optimizer in `Lookahead`.
    """
    name, lr, decay = (_required(args, key) for key in ("opt", "lr", "weight_decay"))
    different, patterns, other_lr = _optional(args, "different_lr"), (), None
    if _optional(different, "enable"):
        patterns, other_lr = _required(different, "module_names"), _required(different, "lr")
    entries = add_weight_decay(model, decay, _no_decay_names(model), filter_bias_and_bn)
    entries = add_different_lr(entries, patterns, other_lr, lr)
    groups = create_optimizer_params_group(entries)
    if is_first_rank():
        names = {param: param_name for param_name, param, *_ in entries}
        for group in groups:
            members = ", ".join(names[param] for param in group["params"])
            logger.info("lr %g, weight decay %g: %s", group["lr"], group["weight_decay"], members)
    if return_group:
        return groups

    name, looks_ahead = re.subn("^lookahead[_-]?", "", name, flags=re.IGNORECASE)
    options = {"lr": lr, "weight_decay": decay}
    if "momentum" in keywords(name):
        options["momentum"] = _required(args, "momentum")
    for keyword in ("eps", "betas"):
        if (value := _optional(args, f"opt_{keyword}")) is not None and keyword in keywords(name):
            options[keyword] = tuple(value) if keyword == "betas" else value
    optimizer = build_optimizer(name, groups, **(options | dict(_optional(args, "opt_args") or {})))
    return Lookahead(optimizer) if looks_ahead else optimizer


def is_first_rank() -> bool:
    return not (distributed.is_available() and distributed.is_initialized()) or distributed.get_rank() == 0


def _no_decay_names(model: Any) -> set[str]:
    if hasattr(model, "no_weight_decay"):
        return set(model.no_weight_decay())
    if isinstance(getattr(model, "module", None), nn.Module):
        return {f"module.{name}" for name in _no_decay_names(model.module)}
    return set()


def _optional(args: Any, key: str) -> Any:
    return args.get(key) if isinstance(args, Mapping) else getattr(args, key, None)


def _required(args: Any, key: str) -> Any:
    if (value := _optional(args, key)) is None:
        raise ValueError(f"the optimizer's arguments lack {key!r}")
    return value
