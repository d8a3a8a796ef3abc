"""Dropping splats at random (after DropGaussian), so that no Gaussian can count on another to hide it."""

import math
from operator import attrgetter
from typing import NamedTuple, Self

import torch
from torch import Tensor

from recon.data.sampling import seed_for
from recon.kernels.checks import self_check
from recon.kernels.constants import constants
from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.variables import Varying, current, derived
from recon.points import splats as s

HASH_RANGE = 2**32


class Dropout(NamedTuple):
    """recon/kernels/dropout.h says what these are."""

    factor: int
    offset: int
    threshold: int
    gain: float

    @classmethod
    def of_batch(cls, seed: int, number: int, chance: float) -> Self:
        factor, offset = (
            seed_for(seed, purpose, number) % HASH_RANGE for purpose in ("drop by", "drop from")
        )
        return cls(factor, offset, round(chance * HASH_RANGE), -math.log2(1 - chance))


def _reference_drop(splats: Tensor, dropout: Varying[Dropout]) -> None:
    factor, offset, threshold, gain = current(dropout)
    is_near = splats[:, s.DEPTH] < constants("kernels/dropout.h").FARTHEST_DROPPED
    rows = (is_near & (splats[:, s.REACH_X] > 0)).nonzero()[:, 0]
    kept = (rows * factor + offset) % HASH_RANGE >= threshold
    before, faintest = splats[rows, s.LOG_OPACITY], math.log2(s.MIN_ALPHA)
    splats[rows, s.LOG_OPACITY] = raised = (before + gain).clamp(max=0)
    wider = ((raised - faintest) / (before - faintest)).sqrt()
    splats[rows, s.REACH_X : s.REACH_Y + 1] *= wider.where(kept, 0)[:, None]


@with_twin(_reference_drop)
def drop(splats: Tensor, dropout: Varying[Dropout]) -> None:
    """The backward pass needs no part in it: an opaque splat keeps its gradient, and so can fade again."""
    members = {name: derived(dropout, attrgetter(name)) for name in Dropout._fields}
    arguments = pack("DropArgs", splats.device, splats=splats, count=len(splats), **members)
    launch("dropout", "drop", arguments, threads=len(splats))


@self_check("dropout")
def _drop_some(device: torch.device, generator: torch.Generator) -> dict[str, Tensor]:
    splats = torch.rand(300, s.SPLAT_SIZE, generator=generator, dtype=torch.float32).to(device)
    splats[:, s.LOG_OPACITY] *= -4
    splats[:, s.DEPTH] *= 12
    splats[::7, s.REACH_X :] = 0
    drop(splats, Dropout.of_batch(0, 0, 0.4))
    return {"the splats": splats}
