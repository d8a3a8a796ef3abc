"""A representation is a `Field`, which renders, and a `Learner`, which fits it to photos."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.data.scene import Scene
from recon.field.loss import Loss
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.ranks import Ranks
from recon.field.surface import Surface

Color = tuple[float, float, float]
State = dict[str, Any]  # only what `torch.load(weights_only=True)` accepts


@dataclass(frozen=True)
class Rendering:
    color: Tensor  # (H, W, 3) in [0, 1], over the background
    depth: Tensor  # (H, W): mean camera z of what the pixel hits, 0 where it hits nothing
    alpha: Tensor  # (H, W)


@dataclass(frozen=True)
class Report:
    """What a learner wants shown in TensorBoard, by tag."""

    scalars: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, Tensor] = field(default_factory=dict)
    images: dict[str, Tensor] = field(default_factory=dict)  # (H, W) in [0, 1]


@dataclass(frozen=True)
class Job:
    """All that a learner is given besides its own settings."""

    scene: Scene  # with no test views
    background: Color = (1.0, 1.0, 1.0)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    seed: int = 0
    steps: int | None = None  # the length of the run: one of these two is set
    seconds: float | None = None
    batches_per_step: int = 1  # on each rank
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    ranks: Ranks = field(default_factory=Ranks)
    losses: tuple[Loss, ...] = ()  # beside the photometric one

    @property
    def batches_of_all_ranks(self) -> int:
        return self.batches_per_step * self.ranks.size

    def losses_at(self, progress: float) -> list[Loss]:
        return [loss for loss in self.losses if loss.weight_at(progress)]

    def batches(self, step: int) -> range:
        """This rank's batch numbers. A batch's content follows from its number, whichever rank takes it."""
        first = step * self.batches_of_all_ranks + self.ranks.rank * self.batches_per_step
        return range(first, first + self.batches_per_step)


class Field(Protocol):
    """A radiance field in the scene's normalised frame."""

    primitive_name: ClassVar[str]  # in the plural, for messages
    interpolates: ClassVar[bool]  # so a primitive that no camera sees still shapes the surface beside it

    @property
    def primitives(self) -> int:
        """The number of voxels or Gaussians."""

    def render(self, camera: Camera, background: Color, stride: int = 1) -> Rendering:
        """With a `stride`, the pixels are every n-th of a larger picture, and look as they do there."""

    def render_surface(self, camera: Camera) -> Surface: ...

    def render_rates(self, camera: Camera) -> Tensor:
        """(H, W): the mean learning-rate multiplier of what each pixel hits, 0 where it hits nothing."""

    def positions(self) -> Tensor:
        """(primitives, 3)."""

    def contributions(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """The primitives that the camera sees, and the share of its picture that each paints."""

    def only(self, kept: Tensor) -> Self:
        """Without the primitives that this (primitives,) mask leaves out, and without a sky."""

    def unfilled(self) -> Self:
        """The same field, whose renders show the background in its gaps."""

    def state_dict(self) -> State: ...

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        """Checks every shape and index, since the state may be a stranger's. Raises `InputError`."""


def size_text(field: Field) -> str:
    return f"{field.primitives:,} {field.primitive_name}"


class Learner(Protocol):
    """Built as `Learner(settings, job)`, or as `Learner(settings, job, state)` to continue a run."""

    @property
    def field(self) -> Field: ...

    def step(self, step: int, progress: float) -> dict[str, Tensor]:
        """Trains on `job.batches(step)`. Progress rises from 0 to 1 and is the same on every rank.

        Returns scalar tensors on the device: `loss`, `mse`, and any parts of the loss.
        """

    def report(self) -> Report: ...

    def state_dict(self) -> State:
        """All that is needed to continue bit for bit. Its entry `field` is the field's own state."""
