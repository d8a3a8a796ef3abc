"""The `optimizer:` section of a scene file."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from recon.optim.factory import choose
from recon.section import Section

Decay = Annotated[float, Field(ge=0, lt=1)]


class OptimizerSettings(Section):
    """Settings left at null take the model's own value."""

    name: str | None = None
    """MaskedAdam (the default for `voxel`), PerPointAdam (for `points`), DenseSparseAdam, DenseSparseAdamW,
    NvNovoGrad, adam, adamw, sgd, nesterov or momentum; the last five also with the prefix `fused`.
    Only the first two give each voxel or Gaussian its own rate, and the others are much slower."""
    rates: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Learning rates before the schedule, by a regular expression that is searched for in each parameter's
    name. The last one that matches counts."""
    weight_decay: NonNegativeFloat = 0.0
    """Decay of the voxels or Gaussians that a step touches."""
    no_decay: tuple[str, ...] = ()
    """Names of parameters that get no weight decay."""
    betas: tuple[Decay, Decay] | None = None
    """Decay rates of the first and second moments."""
    eps: PositiveFloat | None = None
    """Added to the root of the second moment. SGD ignores it."""
    momentum: Decay = 0.9
    """Momentum of sgd, nesterov and momentum."""
    skip_zero_grad: bool | None = None
    """Skips each element (MaskedAdam) or Gaussian (PerPointAdam) whose gradient is zero."""
    per_row_steps: bool | None = None
    """Each voxel or Gaussian counts its own steps for the bias correction (MaskedAdam and PerPointAdam)."""
    rate_matrix: bool | None = None
    """Each Gaussian learns a matrix of rates over its place, shape, opacity and colour (PerPointAdam)."""
    adapt_lr: Literal["none", "magnitude", "relative"] | None = None
    """How PerPointAdam changes each Gaussian's multiplier with the size of its gradient."""
    lr_bounds: tuple[NonNegativeFloat, PositiveFloat] | None = None
    """The lowest and highest multiplier that `adapt_lr` may reach."""

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name is not None:
            choose(name)
        return name

    @field_validator("rates")
    @classmethod
    def _has_patterns(cls, rates: dict[str, float]) -> dict[str, float]:
        for pattern in rates:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return rates

    @field_validator("lr_bounds")
    @classmethod
    def _is_ordered(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds is not None and bounds[0] > bounds[1]:
            raise ValueError("the lower bound must come first")
        return bounds
