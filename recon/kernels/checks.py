"""Self-checks: small computations that must come out the same on a back end as on the reference.

A module registers the checks of its own kernels when it is imported, so this floor imports none of them.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from recon.kernels.backends import Backend, use_backend

Computation = Callable[[torch.device, torch.Generator], Mapping[str, Tensor]]


class Check(NamedTuple):
    name: str
    compute: Computation
    tolerance: float


class Outcome(NamedTuple):
    error: float  # the largest difference, as a share of the largest value of the same result
    problem: str | None


CHECKS: list[Check] = []


def self_check(name: str, tolerance: float = 1e-4) -> Callable[[Computation], Computation]:
    """Registers a function that draws inputs from a seeded CPU generator and computes on `device`.

    It should take milliseconds. A test requires that the checks together launch every CUDA kernel.
    """

    def register(compute: Computation) -> Computation:
        CHECKS.append(Check(name, compute, tolerance))
        return compute

    return register


def run_check(check: Check, backend: Backend, device: torch.device) -> Outcome:
    expected = _results(check, "reference", torch.device("cpu"))
    try:
        found = _results(check, backend, device)
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernels
    except (RuntimeError, OSError, ValueError) as error:
        return Outcome(torch.nan, f"{type(error).__name__}: {error}")
    worst = 0.0
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            return Outcome(
                torch.nan, f"{name} has shape {tuple(found[name].shape)}, not {tuple(wanted.shape)}"
            )
        if wanted.numel():
            share = float((found[name] - wanted).abs().max() / wanted.abs().max().clamp(min=1e-30))
            if not share <= check.tolerance:
                return Outcome(
                    share, f"{name} is off by {share:.1e} of its range; {check.tolerance:.0e} is allowed"
                )
            worst = max(worst, share)
    return Outcome(worst, None)


def _results(check: Check, backend: Backend, device: torch.device) -> dict[str, Tensor]:
    """The first use may come from anywhere, so the caller's modes are set aside."""
    with (
        use_backend(backend),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.device("cpu"),
    ):
        results = check.compute(device, torch.Generator().manual_seed(0))
        return {name: result.detach().cpu().double() for name, result in results.items()}
