"""What the optimizers share: checks of their options, loading of state, and the step over rows."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from recon.cpu.memory import move_to_huge_pages, zeros_like
from recon.optim.reference import AdamRule, AdamTensors
from recon.optim.update import adam_step
from recon.optim.visible import Visible, rows_by_param

Group = dict[str, Any]
Closure = Callable[[], Any]


def state_dtype(param: Tensor) -> torch.dtype:
    """Half precision cannot hold a squared gradient, so its state is float32."""
    return torch.promote_types(param.dtype, torch.float32)


def evaluate(closure: Closure | None) -> Any:
    if closure is None:
        return None
    with torch.enable_grad():
        return closure()


class CheckedOptimizer(Optimizer):
    """Checks every group's options, and loads state in the dtypes in which it keeps it."""

    def add_param_group(self, param_group: Group) -> None:
        # The wrapper only hides the call from torch.compile, and takes over a second to import it.
        inspect.unwrap(Optimizer.add_param_group)(self, param_group)
        try:
            self._check_group(param_group)
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def _check_group(self, group: Group) -> None:
        for key in ("lr", "eps", "weight_decay"):
            if not group[key] >= 0:
                raise ValueError(f"{key} must be at least 0; got {group[key]}")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas must be two numbers in [0, 1); got {group['betas']}")
        for param in group["params"]:
            if not param.is_floating_point():
                raise TypeError(
                    f"{type(self).__name__} needs real floating-point parameters; got {param.dtype}"
                )

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _with_gradients(self, sparse: bool = False) -> Iterator[tuple[Group, Tensor, Tensor]]:
        for group in self.param_groups:
            for param in group["params"]:
                if (grad := param.grad) is not None:
                    if grad.layout != torch.strided and not (sparse and grad.is_sparse):
                        raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
                    yield group, param, grad

    def _moments(self, param: Tensor) -> dict[str, Any]:
        state = self.state[param]
        if "exp_avg" not in state:
            dtype = state_dtype(param)
            state.update(step=0, exp_avg=zeros_like(param, dtype), exp_avg_sq=zeros_like(param, dtype))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also takes the state of the published class: options that it lacks stay as they are here."""
        groups_before = self.param_groups
        loaded: dict[str, Any] = {}

        def restore(_: Optimizer) -> None:  # torch has cast all state to the parameter's dtype
            indices = [index for group in loaded["param_groups"] for index in group["params"]]
            for index, param in zip(indices, self._params(), strict=True):
                for key, value in loaded["state"].get(index, {}).items():
                    self.state[param][key] = _restored(key, value, param)
            for group, before in zip(self.param_groups, groups_before, strict=True):
                group.update({key: value for key, value in before.items() if key not in group})
            self._restore_rates(loaded)

        with (
            self.register_load_state_dict_pre_hook(lambda _, final: loaded.update(final)),
            self.register_load_state_dict_post_hook(restore, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _restore_rates(self, state_dict: dict[str, Any]) -> None:
        """Puts in place the rates that live outside `state`."""


def _restored(key: str, value: Any, param: Tensor) -> Any:
    if key == "step":
        return int(value)
    if not isinstance(value, Tensor):
        return value
    if value.shape == param.shape and key != "row_steps":
        return zeros_like(param, state_dtype(param)).copy_(value)  # in the parameter's memory order
    dtype = torch.int32 if key == "row_steps" else state_dtype(param)
    return value.to(param.device, dtype, copy=True, memory_format=torch.contiguous_format)


class RowAdam(CheckedOptimizer):
    """Adam with a multiplier on the rate, which can step only some rows."""

    def _rate(self, group: Group, param: Tensor) -> Tensor | None:
        raise NotImplementedError

    def _skips(self, group: Group) -> tuple[bool, bool]:
        """Whether elements, and whether rows, are left alone when their gradient is zero."""
        raise NotImplementedError

    def _plan_rates(self, group: Group, tensors: AdamTensors, rows: Tensor | None) -> Closure | None:
        """Sees the gradient before it is cleared. What it returns is called after the whole step."""
        return None

    @torch.no_grad()
    def step(
        self,
        closure: Closure | None = None,
        *,
        visible: Visible | None = None,
        assume_distinct: bool = False,
        clear_grad: bool = False,
    ) -> Any:
        """Takes one step, and returns what the closure does.

        Args:
            visible: The rows (along dimension 0) to step, as a mask or as indices; other rows keep their
                values and state. One tensor serves all parameters. With a dict by parameter, those left
                out are stepped whole.
            assume_distinct: Promises that no index repeats, which saves sorting them. Indices out of
                range then count as padding.
            clear_grad: Zeroes the gradient of the stepped rows in the same pass.
        """
        loss = evaluate(closure)
        rows_of = rows_by_param(visible, self._params(), assume_distinct)
        work = [(group, self._tensors(group, param, grad)) for group, param, grad in self._with_gradients()]
        rate_changes = []
        for group, tensors in work:
            state, rows = self.state[tensors.param], rows_of.get(tensors.param)
            skip_zero_elements, skip_zero_rows = self._skips(group)
            rule = AdamRule(
                float(group["lr"]),
                group["betas"],
                group["eps"],
                state["step"] + 1,
                group["weight_decay"],
                skip_zero_elements=skip_zero_elements,
                skip_zero_rows=skip_zero_rows,
                skip_nonfinite=bool(group["skip_nonfinite"]),
                clear_grad=clear_grad,
            )
            rate_changes.append(self._plan_rates(group, tensors, rows))
            adam_step(tensors, rule, rows)
            state["step"] = rule.step
        for change in filter(None, rate_changes):
            change()
        return loss

    def _tensors(self, group: Group, param: Tensor, grad: Tensor) -> AdamTensors:
        rate = self._rate(group, param)
        if "exp_avg" not in self.state[param]:
            move_to_huge_pages(param)
            move_to_huge_pages(grad)
        state = self._moments(param)
        if not group["per_row_steps"]:
            state.pop("row_steps", None)
        elif "row_steps" not in state and param.ndim:
            state["row_steps"] = torch.full(
                param.shape[:1], state["step"], dtype=torch.int32, device=param.device
            )
        return AdamTensors(param, grad, state["exp_avg"], state["exp_avg_sq"], state.get("row_steps"), rate)
