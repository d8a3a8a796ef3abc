"""What a field renders for a batch, and the picture that is developed from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recon.field.batch import Batch
from recon.kernels.constants import constants

TOTAL = constants("kernels/totals.h")

Gradients = dict[Tensor, Tensor]  # the loss's gradient by each of some tensors


@dataclass(frozen=True)
class Feedback:
    """What the objective hands back to a field."""

    d_color: Tensor
    d_totals: Tensor | None
    errors: Tensor | None  # (R,): each ray's squared error


@dataclass(frozen=True)
class Rendered:
    """`color` (..., 3) is premultiplied by alpha. The columns of `totals` are those of kernels/totals.h.

    Unless geometry is asked for, a field may leave out `totals`, and put the backdrop behind `color` itself.
    `backward` adds to the field's own sparse gradients.
    """

    color: Tensor
    totals: Tensor | None
    backward: Callable[[Feedback], None]
    path_across: float = 1.0  # the length of the field's longest side, in the distortion's unit


class Picture:
    """A render as its photo would show it. Each part is computed when a loss first reads it."""

    def __init__(self, rendered: Rendered, batch: Batch) -> None:
        self.rendered, self._batch = rendered, batch

    @cached_property
    def color(self) -> Tensor:
        """(..., 3): over the backdrop."""
        if self.rendered.totals is None:
            return self.rendered.color
        return torch.addcmul(self.rendered.color, 1 - self.alpha[..., None], self._batch.backdrop)

    @cached_property
    def alpha(self) -> Tensor:
        return self.totals[..., TOTAL.ALPHA]

    @cached_property
    def depth(self) -> Tensor:
        return mean_depth(self.totals)

    @property
    def totals(self) -> Tensor:
        if self.rendered.totals is None:
            raise ValueError("a term that reads alpha or depth must say so, with reads_geometry=True")
        return self.rendered.totals


def mean_depth(totals: Tensor) -> Tensor:
    """Of what each pixel hits, and 0 where it hits nothing."""
    return totals[..., TOTAL.DEPTH_SUM] / totals[..., TOTAL.ALPHA].clamp(min=1e-6)
