"""The part of a training step that is the same for both fields: from a batch to the field's gradients."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from recon.field.batch import Batch
from recon.field.objective import Objective
from recon.field.picture import Feedback, Gradients, Picture, Rendered
from recon.field.protocol import Job
from recon.kernels.workspace import Workspace

B = TypeVar("B", bound=Batch)


class Renderer(Protocol[B]):
    """A field's two parts in a step."""

    def batch(self, number: int, progress: float) -> B: ...

    def render(self, batch: B, progress: float, geometry: bool) -> Rendered: ...


class Step:
    def __init__(self, job: Job, objective: Objective) -> None:
        self._job, self.objective, self._workspace = job, objective, Workspace(job.device)

    def take(self, field: Renderer[B], step: int, progress: float) -> dict[str, Tensor]:
        """Leaves the field with its gradients. Returns mean losses."""
        losses = [self._add_gradients(field, number, progress) for number in self._job.batches(step)]
        if len(losses) == 1:
            return losses[0]
        return {name: torch.stack([one[name] for one in losses]).mean() for name in losses[0]}

    @torch.enable_grad()
    def _add_gradients(self, field: Renderer[B], number: int, progress: float) -> dict[str, Tensor]:
        terms, batch = self._job.terms_at(progress), field.batch(number, progress)
        rendered = field.render(batch, progress, any(term.reads_geometry for term in terms))
        outputs = [
            output.requires_grad_() for output in (rendered.color, rendered.totals) if output is not None
        ]
        verdict = self.objective.judge(Picture(rendered, batch), batch, terms, progress, self._workspace)
        d_color, *d_totals = _carried_back(verdict.gradients, outputs)
        rendered.backward(Feedback(d_color, d_totals[0] if d_totals else None, verdict.errors))
        return verdict.losses


def _carried_back(gradients: Gradients, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if gradients.keys() == set(outputs):  # fused terms alone, which need no autograd
        return [gradients[output] for output in outputs]
    return torch.autograd.grad(list(gradients), outputs, list(gradients.values()), materialize_grads=True)
