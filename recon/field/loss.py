"""What a step asks of a loss. `recon.losses` has the losses themselves."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from recon.field.batch import Batch
from recon.field.render import BatchRendering
from recon.kernels.workspace import Workspace

Gradients = dict[Tensor, Tensor]  # the loss's gradient by each of some tensors


@dataclass(frozen=True)
class LossInputs:
    """What a loss may read. Gradients reach the field through `render` and through `parameters`."""

    render: BatchRendering
    batch: Batch
    parameters: dict[str, Tensor]  # a row for each voxel or point
    progress: float


LossFunction = Callable[[LossInputs], Tensor | float]  # gives a scalar


@dataclass(frozen=True)
class Loss:
    """A loss in plain PyTorch. While its weight is 0, it and what it reads cost nothing."""

    name: str
    function: LossFunction
    weight: float | Callable[[float], float] = 1.0  # or a function of the progress
    reads_geometry: bool = True  # alpha or depth, which points are quicker to render without

    def weight_at(self, progress: float) -> float:
        return self.weight(progress) if callable(self.weight) else self.weight


@dataclass(frozen=True)
class FusedResult:
    losses: dict[str, Tensor]  # `loss`, `mse` and the parts of the loss
    gradients: Gradients
    errors: Tensor | None = None  # (R,): each ray's squared error


FusedLoss = Callable[[BatchRendering, Workspace], FusedResult]  # a field's main loss, which needs no autograd
