"""The part of a training step that is the same for both fields: from a batch to the field's gradients."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from recon.errors import InputError
from recon.field.batch import Batch
from recon.field.loss import FusedLoss, Gradients, Loss, LossInputs
from recon.field.protocol import Job
from recon.field.render import BatchRendering, RenderGradients
from recon.kernels.workspace import Workspace

B = TypeVar("B", bound=Batch)


class Renderer(Protocol[B]):
    """A field's parts in a step."""

    def batch(self, number: int, progress: float) -> B: ...

    def render(self, batch: B, progress: float, geometry: bool) -> BatchRendering: ...

    def parameters(self) -> dict[str, Tensor]: ...

    def add_gradient(self, name: str, gradient: Tensor) -> None:
        """Adds to a parameter's gradient. The rows where `gradient` is not zero then count as touched."""


class Step:
    def __init__(self, job: Job, fused_loss: FusedLoss) -> None:
        self._job, self._fused_loss, self._workspace = job, fused_loss, Workspace(job.device)

    def take(self, field: Renderer[B], step: int, progress: float) -> dict[str, Tensor]:
        """Leaves the field with its gradients. Returns mean losses."""
        losses = [self._add_gradients(field, number, progress) for number in self._job.batches(step)]
        if len(losses) == 1:
            return losses[0]
        return {name: torch.stack([one[name] for one in losses]).mean() for name in losses[0]}

    @torch.enable_grad()
    def _add_gradients(self, field: Renderer[B], number: int, progress: float) -> dict[str, Tensor]:
        losses, batch = self._job.losses_at(progress), field.batch(number, progress)
        render = field.render(batch, progress, any(loss.reads_geometry for loss in losses))
        outputs = [one.requires_grad_() for one in (render.raw_color, render.raw_totals) if one is not None]
        parameters = _leaves(field.parameters()) if losses else {}
        fused = self._fused_loss(render, self._workspace)
        values, gradients = fused.losses, fused.gradients
        for loss in losses:
            value = _weighted(loss, LossInputs(render, batch, parameters, progress))
            values |= {loss.name: value.detach(), "loss": values["loss"] + value.detach()}
            if value.requires_grad:
                gradients[value] = torch.ones_like(value)

        found = _carried_back(gradients, [*outputs, *parameters.values()])
        d_color, *d_totals = (found[output] for output in outputs)
        render.backward(RenderGradients(d_color, d_totals[0] if d_totals else None, fused.errors))
        for name, parameter in parameters.items():
            if parameter in found:
                field.add_gradient(name, found[parameter].to_dense())
        return values


def _leaves(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}


def _weighted(loss: Loss, inputs: LossInputs) -> Tensor:
    value, like = loss.function(inputs), inputs.render.raw_color
    if isinstance(value, int | float):
        value = like.new_tensor(value)
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.80}"
        raise InputError(f"The loss {loss.name!r} returned {found}. Return one number, such as a mean.")
    return loss.weight_at(inputs.progress) * value.reshape(()).to(like)


def _carried_back(gradients: Gradients, leaves: Sequence[Tensor]) -> Gradients:
    """To those of the leaves that they reach, so that an unread parameter costs nothing."""
    if gradients.keys() <= set(leaves):  # a fused loss alone, which needs no autograd
        return gradients
    found = torch.autograd.grad(list(gradients), leaves, list(gradients.values()), allow_unused=True)
    return {leaf: gradient for leaf, gradient in zip(leaves, found, strict=True) if gradient is not None}
