"""The interface between the trainer and a densification rule."""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, cast

from torch import Tensor

from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.statistics import ScreenSplats

S = TypeVar("S")


class Strategy(Generic[S]):
    """Every hook is optional. A strategy holds only its options; what changes in a run is in its state.

    Every rank calls the hooks with the same arguments, and must make the same changes.
    """

    measures: ClassVar[int] = 0  # the number of columns that `measure` returns

    def start(self, cloud: Cloud, confidence: Tensor, context: Context) -> S:
        """Returns the state: None, or a dataclass of numbers and of tensors with a row for each Gaussian.

        Those rows follow every resize. `confidence` (N,) is a logit that is 0 for a typical first point.
        A resumed run calls this on a copy of its cloud, and then fills the state from the checkpoint.
        """
        return cast(S, None)

    def before_step(self, cloud: Cloud, state: S, context: Context) -> None:
        """The place to add and remove Gaussians."""

    def measure(self, splats: ScreenSplats) -> Tensor:
        """(N, `measures`) for one batch. `Statistics.measured` is its sum over batches and ranks."""
        raise NotImplementedError(f"{type(self).__name__} sets `measures`, so it must define `measure`")

    def after_step(self, cloud: Cloud, state: S, context: Context) -> None:
        """Follows the optimizer's update: the place to bound or perturb the parameters."""


@dataclass
class Counts:
    """Of a run's events so far."""

    clones: int = 0
    splits: int = 0
    prunes: int = 0

    def add(self, clones: int, splits: int, keep: Tensor) -> None:
        self.clones += clones
        self.splits += splits
        self.prunes += int((~keep).sum())
