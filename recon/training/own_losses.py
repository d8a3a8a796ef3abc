"""The losses that a user hands to `train`."""

import math
from collections.abc import Iterable, Sequence

from recon.errors import InputError
from recon.field.loss import Loss, LossFunction
from recon.losses.photometric import IMAGE_TERMS
from recon.losses.rays import RAY_TERMS
from recon.training.checkpoint import Checkpoint
from recon.training.geometry import GEOMETRY_TERMS

BUILT_IN = ("total", *IMAGE_TERMS, *RAY_TERMS, *GEOMETRY_TERMS)


def own_losses(given: Iterable[Loss | LossFunction]) -> tuple[Loss, ...]:
    if not isinstance(given, Iterable):
        raise InputError("losses must be a list, as in losses=[function].")
    losses = tuple(loss if isinstance(loss, Loss) else Loss(_name_of(loss), loss) for loss in given)
    taken = set(BUILT_IN)
    for loss in losses:
        if not (isinstance(loss.name, str) and callable(loss.function)):
            raise InputError(
                f"Each loss must be a function or a Loss(name, function), not {loss.function!r}."
            )
        if not (
            callable(loss.weight) or (isinstance(loss.weight, int | float) and math.isfinite(loss.weight))
        ):
            raise InputError(
                f"The weight of the loss {loss.name!r} must be a number or a function of progress."
            )
        if loss.name in taken:
            raise InputError(
                f"There is already a loss named {loss.name!r}. "
                'Give yours another name, with recon.losses.Loss("name", function).'
            )
        taken.add(loss.name)
    return losses


def check_none_forgotten(saved: Checkpoint, losses: Sequence[Loss]) -> None:
    """A checkpoint holds no code, so an unfinished run must be given its losses again."""
    forgotten = set(saved.own_losses) - {loss.name for loss in losses}
    if forgotten and saved.position.progress < 1:
        raise InputError(
            f"The run was trained with the loss {min(forgotten)!r}. Resume it from Python, with "
            "recon.train(settings, resume=True, losses=[...]). To drop that loss, give it the weight 0."
        )


def _name_of(function: object) -> str:
    function = getattr(function, "func", function)  # of a partial
    return getattr(function, "__name__", type(function).__name__).strip("<>")
