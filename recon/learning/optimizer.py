"""A field's parameters with their optimizer, stepped and resized by rows."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from recon.cpu.memory import zeros_like
from recon.cuda.recording import after_each_replay
from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.optim import MaskedAdam, PerPointAdam, keep_rows, resample_grid
from recon.optim.base import Group
from recon.optim.factory import build_optimizer, is_first_rank, keywords
from recon.optim.rate_matrix import MATRIX
from recon.optim.reference import SQUARE_FITS, without_padding
from recon.optim.row_adam import RowAdam

logger = logging.getLogger(__name__)

_OVERRIDES = ("betas", "eps", "skip_zero_grad", "per_row_steps", MATRIX, "adapt_lr", "lr_bounds")
_EXAMPLE_ROWS = 16


class FieldOptimizer:
    """Owns `params`: contiguous float32 rows, each with a dense `.grad` that kernels add to.

    `default` names the field's own optimizer, and `options` are its keywords. `settings` overrides both.
    The parameters named in `apart` have no share in a matrix of rates.
    """

    def __init__(
        self,
        params: dict[str, Tensor],
        rates: dict[str, float],
        settings: OptimizerSettings,
        default: str,
        apart: Sequence[str] = (),
        **options: Any,
    ) -> None:
        self.params = {
            name: nn.Parameter(tensor.detach(), requires_grad=False) for name, tensor in params.items()
        }
        self._zero_gradients()
        self._name = settings.name or default
        self._options = _options(self._name, settings, options)
        self._base_rates = _base_rates({name: rates[name] for name in params}, settings)
        if unknown := set(settings.no_decay) - set(params):
            raise InputError(f"optimizer.no_decay: {min(unknown)!r} is not one of {', '.join(params)}")
        self._groups: dict[str, Group] = {
            name: {
                "params": [param],
                "lr": self._base_rates[name],
                "weight_decay": 0.0 if name in settings.no_decay else settings.weight_decay,
            }
            | ({MATRIX: False} if name in apart else {})
            for name, param in self.params.items()
        }
        self._optimizer = build_optimizer(self._name, list(self._groups.values()), **self._options)
        self._adapt_lr = self._options.get("adapt_lr")
        for group in self._groups.values():  # until a parameter is given multipliers
            group["adapt_lr"] = None
        self._has_warned = False

    def _zero_gradients(self) -> None:
        for param in self.params.values():
            param.grad = zeros_like(param)

    @contextmanager
    def _without_gradients(self) -> Iterator[None]:
        for param in self.params.values():  # torch's zero_grad would spend a second on importing its compiler
            param.grad = None
        try:
            yield
        finally:
            self._zero_gradients()

    def scale_rate(self, name: str, factor: float) -> None:
        """Sets a parameter's learning rate to its base rate times `factor`."""
        self._groups[name]["lr"] = self._base_rates[name] * factor

    def rates(self) -> dict[str, float]:
        return {name: group["lr"] for name, group in self._groups.items()}

    def set_multipliers(self, names: Sequence[str], multipliers: Tensor) -> None:
        """Shares one (N, 1) tensor, not copied, among these parameters. `adapt_lr` follows the first."""
        if not self._carries_rates():
            return
        for name in names:
            param = self.params[name]
            if isinstance(self._optimizer, PerPointAdam):
                adapt_lr = self._adapt_lr if name == names[0] else None
                self._groups[name].update(per_point_lr=multipliers, adapt_lr=adapt_lr)
            else:
                self._optimizer.state[param]["rate"] = multipliers

    def set_view_counts(self, names: Sequence[str], counts: Tensor) -> None:
        """Makes the multipliers of these parameters (N, 1) `counts` over the largest count."""
        if isinstance(self._optimizer, MaskedAdam):
            first = self.params[names[0]]
            self._optimizer.set_pervoxel_lr(counts, param=first)
            self.set_multipliers(names, self._optimizer.state[first]["rate"])
        else:
            self.set_multipliers(names, counts.float() / counts.max())

    def set_taper(self, name: str, taper: tuple[float, float, float]) -> None:
        if self._carries_rates():
            self._groups[name]["taper"] = taper

    def multipliers(self, name: str) -> Tensor | None:
        if isinstance(self._optimizer, PerPointAdam):
            return self._groups[name]["per_point_lr"]
        return self._optimizer.state[self.params[name]].get("rate")

    @property
    def is_row_adam(self) -> bool:
        return isinstance(self._optimizer, RowAdam)

    def _carries_rates(self) -> bool:
        if self.is_row_adam:
            return True
        if not self._has_warned and is_first_rank():
            logger.warning(
                "optimizer.name: %s cannot carry per-voxel or per-point rates, so all rows learn alike. "
                "MaskedAdam and PerPointAdam can.",
                self._name,
            )
        self._has_warned = True
        return False

    def step(self, rows: dict[str, Tensor]) -> None:
        """Steps the named parameters on their distinct int64 rows, and zeroes those rows' gradients.

        Rows out of range, such as -1, are padding. Other parameters keep their gradients and step counts.
        """
        visible: dict[Tensor, Tensor] = {self.params[name]: index for name, index in rows.items()}
        waiting = [(param, param.grad) for name, param in self.params.items() if name not in rows]
        for param, _ in waiting:
            param.grad = None
        try:
            if isinstance(self._optimizer, RowAdam):
                self._optimizer.step(visible=visible, assume_distinct=True, clear_grad=True)
                after_each_replay(partial(self._count_step, visible))
            else:
                _step_gathered(self._optimizer, visible)
        finally:
            for param, grad in waiting:
                param.grad = grad

    def _count_step(self, params: Iterable[Tensor]) -> None:
        for param in params:
            self._optimizer.state[param]["step"] += 1

    def select(self, index: Tensor, keep_gradients: bool = True) -> None:
        """Every parameter becomes `old[index]`, with its state, multipliers and gradient.

        Zeroing the gradients instead lowers the peak of memory.
        """
        with nullcontext() if keep_gradients else self._without_gradients():
            keep_rows(self._optimizer, self.params, index)

    def resample(self, function: Callable[[Tensor], Tensor]) -> None:
        """Maps parameters, moments, counts and multipliers from (N, C) to (M, C). Zeroes the gradients."""
        states = [self._optimizer.state[param] for param in self.params.values()]
        moments = {
            value for state in states for key, value in state.items() if key != "rate" and _is_moment(value)
        }

        def mapped(tensor: Tensor) -> Tensor:
            result = function(tensor).contiguous()
            if tensor in moments and result is not tensor:
                tensor.data = tensor.new_empty(
                    0
                )  # or all the old moments would outlast the making of all the new
            return result

        with self._without_gradients():
            resample_grid(self._optimizer, self.params, mapped)

    def forget(self, names: Sequence[str], rows: Tensor | slice) -> None:
        """Zeroes the moments of these rows."""
        for name in names:
            for moment in filter(_is_moment, self._optimizer.state[self.params[name]].values()):
                moment[rows] = 0

    def state_dict(self) -> dict[str, Any]:
        """Everything but the parameters' values."""
        sharers: dict[Tensor, list[str]] = {}
        for name in sorted(self.params, key=lambda name: not self._groups[name]["adapt_lr"]):
            if (multipliers := self.multipliers(name)) is not None:
                sharers.setdefault(multipliers, []).append(name)
        params = {}
        for name, param in self.params.items():
            grad = _grad(param)
            pending = (grad != 0).unsqueeze(-1).flatten(1).any(1).nonzero()[:, 0]
            state = {key: value for key, value in self._optimizer.state[param].items() if key != "rate"}
            params[name] = {"lr": self.rates()[name], "state": state, "rows": pending, "grad": grad[pending]}
        return {
            "optimizer": type(self._optimizer).__name__,
            "params": params,
            "multipliers": [{"names": names, "values": values} for values, names in sharers.items()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes copies of a `state_dict` that was saved with parameters of the present shapes."""
        try:
            self._load(state)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError, RuntimeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"the checkpoint's optimizer state does not fit this run: {reason}") from error

    def _load(self, saved: dict[str, Any]) -> None:
        if saved["optimizer"] != type(self._optimizer).__name__:
            raise ValueError(f"it is {saved['optimizer']}'s, but optimizer.name is {self._name}")
        checked = []
        for name, param in self.params.items():
            entry = saved["params"][name]
            pending = min(len(entry["rows"]), len(param))
            rows = _copy(entry["rows"], (pending,), torch.int64, param.device, f"{name}'s rows")
            if len(rows) and not 0 <= rows.min() <= rows.max() < len(param):
                raise ValueError(f"{name} has a gradient outside its {len(param)} rows")
            if not 0 <= entry["lr"] < torch.inf:
                raise ValueError(f"{name} has the rate {entry['lr']}")
            grad = _copy(
                entry["grad"], (len(rows), *param.shape[1:]), param.dtype, param.device, f"{name}'s grad"
            )
            state = _checked_state(entry["state"], self._example_states(name), len(param), name)
            checked.append((name, entry["lr"], state, rows, grad))
        shared = []
        for entry in saved["multipliers"]:
            (shape,) = {(len(self.params[name]), 1) for name in entry["names"]}
            device = self.params[entry["names"][0]].device
            shared.append(
                (entry["names"], _copy(entry["values"], shape, torch.float32, device, "multipliers"))
            )

        for name, lr, state, rows, grad in checked:
            self._groups[name].update(lr=lr, per_point_lr=None, adapt_lr=None)
            self._optimizer.state[self.params[name]] = state
            _grad(self.params[name]).zero_()[rows] = grad
        for names, multipliers in shared:
            self.set_multipliers(names, multipliers)

    def _example_states(self, name: str) -> list[dict[str, Any]]:
        """What this optimizer keeps for such rows, found by stepping some of either sign and any size."""
        like, group = self.params[name], {MATRIX: self._groups[name].get(MATRIX)}
        noise = torch.randn(2, _EXAMPLE_ROWS, *like.shape[1:], generator=torch.Generator().manual_seed(0))
        states = []
        for scale in (1e3, -1e3, 1e-3, -1e-3):
            param, grad = (scale * noise).to(like).unbind()
            param.grad = grad
            optimizer = build_optimizer(self._name, [group | {"params": [param]}], **self._options)
            for _ in range(2):
                optimizer.step()
            states.append(optimizer.state[param])
        return states


def _grad(param: Tensor) -> Tensor:
    assert param.grad is not None
    return param.grad


def _options(name: str, settings: OptimizerSettings, defaults: dict[str, Any]) -> dict[str, Any]:
    accepted = keywords(name)
    overrides = {key: value for key in _OVERRIDES if (value := getattr(settings, key)) is not None}
    for key in overrides:
        if key not in accepted and key != "eps":
            raise InputError(
                f"optimizer.{key}: {name} has no such option; remove it, or change optimizer.name"
            )
    options = defaults | overrides | {"momentum": settings.momentum, "skip_nonfinite": True}
    if options.get("per_row_steps") is False and settings.rate_matrix is None:
        options[MATRIX] = False
    if options.get("adapt_lr") == "none":
        options["adapt_lr"] = None
    return {key: value for key, value in options.items() if key in accepted}


def _base_rates(rates: dict[str, float], settings: OptimizerSettings) -> dict[str, float]:
    for pattern, rate in settings.rates.items():
        matches = [name for name in rates if re.search(pattern, name)]
        if not matches:
            raise InputError(f"optimizer.rates: {pattern!r} matches none of {', '.join(rates)}")
        rates = rates | dict.fromkeys(matches, rate)
    return rates


def _step_gathered(optimizer: torch.optim.Optimizer, visible: dict[Tensor, Tensor]) -> None:
    """Steps rows with an optimizer that knows nothing of them, by showing it those rows alone."""
    wholes = []
    for param, rows in visible.items():
        rows = without_padding(rows, len(param))
        state, values, grad = optimizer.state[param], param.data, _grad(param)
        moments = {key: value for key, value in state.items() if _is_moment(value)}
        wholes.append((param, rows, values, grad, moments))
        state.update({key: moment[rows] for key, moment in moments.items()})
        param.data, part = values[rows], grad[rows]
        param.grad = torch.where(part.abs() < SQUARE_FITS, part, 0) if len(rows) else None
    try:
        optimizer.step()
    finally:
        for param, rows, values, grad, moments in wholes:
            state = optimizer.state[param]
            for key, part in state.items():
                if _is_moment(part):
                    state[key] = (
                        moments[key] if key in moments else part.new_zeros(len(values), *part.shape[1:])
                    )
                    state[key][rows] = part
            values[rows], grad[rows] = param.data, 0
            param.data = values
            param.grad = grad


def _is_moment(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def _checked_state(
    state: dict[str, Any], examples: list[dict[str, Any]], rows: int, name: str
) -> dict[str, Any]:
    """Each entry must have the examples' type and shape, and may be negative only if one of them is."""
    if state and set(examples[0]) not in (set(state), {*state, MATRIX}):  # a matrix may start at any step
        raise ValueError(f"{name} has {sorted(state)}, not {sorted(examples[0])}")
    checked = {}
    for key, value in state.items():
        like, label = examples[0][key], f"{name}'s {key}"
        if isinstance(like, Tensor):
            shape = (rows, *like.shape[1:]) if _is_moment(like) else ()
            value = _copy(value, shape, like.dtype, like.device, label)
        elif type(value) is not type(like):
            raise ValueError(f"{label} should be {type(like).__name__}, not {type(value).__name__}")
        if _has_negatives(value) and not any(_has_negatives(example[key]) for example in examples):
            raise ValueError(f"{label} is negative or not a number")
        checked[key] = value
    return checked


def _has_negatives(value: Tensor | float) -> bool:
    return not (torch.as_tensor(value) >= 0).all()


def _copy(saved: Any, shape: Sequence[int], dtype: torch.dtype, device: torch.device, label: str) -> Tensor:
    if not isinstance(saved, Tensor) or saved.shape != tuple(shape) or saved.dtype != dtype:
        found = f"{saved.dtype} {tuple(saved.shape)}" if isinstance(saved, Tensor) else type(saved).__name__
        raise ValueError(f"{label} should be {dtype} {tuple(shape)}, not {found}")
    return zeros_like(torch.empty(shape, dtype=dtype, device=device)).copy_(saved.detach())
