"""What the steps have shown of each Gaussian, for a strategy to act on."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.points import splats as s


@dataclass
class Statistics:
    """Sums over the batches of `steps` steps. Lengths on the screen are shares of its side."""

    steps: int
    table: Tensor  # (N, STATISTICS), which the backward pass adds to
    measured: Tensor  # (N, measures): the strategy's own

    @classmethod
    def zeros(cls, count: int, measures: int, device: torch.device) -> Self:
        return cls(0, *(torch.zeros(count, width, device=device) for width in (s.STATISTICS, measures)))

    @property
    def views(self) -> Tensor:
        """(N,): the batches in which the Gaussian reached a pixel."""
        return self.table[:, s.VIEWS]

    @property
    def error(self) -> Tensor:
        """(N,): its absolute gradient, scaled up for a small splat."""
        return self.table[:, s.ERROR_SUM]

    @property
    def weight(self) -> Tensor:
        """(N,): its share of the picture."""
        return self.table[:, s.WEIGHT_SUM]

    @property
    def reach(self) -> Tensor:
        """(N,): how far it extends from its centre."""
        return self.table[:, s.REACH_SUM]

    def finite_sums(self) -> tuple[Tensor, Tensor]:
        return self.table.nan_to_num_(0, 0, 0), self.measured.nan_to_num_(0, 0, 0)


@dataclass(frozen=True)
class ScreenSplats:
    """The Gaussians in one batch, after its backward pass. Its tensors are reused by the next."""

    view: int  # the photo's number among the training views
    camera: Camera  # at the size that this step trains on
    seen: Tensor  # (N,) bool: reached a pixel
    _splats: Tensor
    _gradients: Tensor

    @property
    def on_screen(self) -> Tensor:
        """(N,) bool: in the picture, even if hidden."""
        return self._splats[:, s.REACH_X] > 0

    @property
    def positions(self) -> Tensor:
        """(N, 2), in pixels; 0 off the screen."""
        return torch.where(self.on_screen[:, None], self._splats[:, s.X : s.Y + 1], 0)

    @property
    def position_gradients(self) -> Tensor:
        """(N, 2): of the loss by `positions`."""
        return torch.where(self.seen[:, None], self._gradients[:, s.X : s.Y + 1], 0)
