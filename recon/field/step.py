"""The part of a training step that is the same for both fields: from a batch to everyone's gradients."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from recon.field.batch import Batch
from recon.field.objective import Objective
from recon.field.photo_parameters import PhotoParameters
from recon.field.picture import Feedback, Gradients, Picture, Rendered
from recon.field.protocol import Job, State
from recon.kernels.workspace import Workspace

B = TypeVar("B", bound=Batch)


class Renderer(Protocol[B]):
    """A field's two parts in a step."""

    def batch(self, number: int, progress: float) -> B: ...

    def render(self, batch: B, progress: float, geometry: bool) -> Rendered: ...


class Step:
    def __init__(self, job: Job, objective: Objective, state: State | None = None) -> None:
        self._job, self.objective, self._workspace = job, objective, Workspace(job.device)
        self.photos = PhotoParameters(job, None if state is None else state.get("photos", {}))

    def take(self, field: Renderer[B], step: int, progress: float) -> dict[str, Tensor]:
        """Steps the per-photo parameters, and leaves the field with its gradients. Returns mean losses."""
        losses = [self._add_gradients(field, number, progress) for number in self._job.batches(step)]
        self.photos.step(progress)
        if len(losses) == 1:
            return losses[0]
        return {name: torch.stack([one[name] for one in losses]).mean() for name in losses[0]}

    @torch.enable_grad()
    def _add_gradients(self, field: Renderer[B], number: int, progress: float) -> dict[str, Tensor]:
        terms = [term for term in self._job.terms if term.weight(progress)]
        batch = self.photos.posed(field.batch(number, progress))
        gains = self.photos.gains(batch)
        geometry = gains is not None or any(term.reads_geometry for term in terms)

        rendered = field.render(batch, progress, geometry)
        outputs = [
            output.requires_grad_() for output in (rendered.color, rendered.totals) if output is not None
        ]
        picture = Picture(rendered, batch, gains)
        verdict = self.objective.judge(picture, batch, terms, progress, self._workspace)

        d_color, *d_totals = self._backward(verdict.gradients, outputs)
        d_cameras = rendered.backward(Feedback(d_color, d_totals[0] if d_totals else None, verdict.errors))
        self._backward(d_cameras, [])
        return verdict.losses

    def _backward(self, gradients: Gradients, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Carries gradients back to the render's `outputs`, and adds to those of the per-photo parameters."""
        if gradients.keys() == set(outputs):  # fused terms alone, which need no autograd
            return [gradients[output] for output in outputs]
        tables = list(self.photos.tables.values())
        found = torch.autograd.grad(
            list(gradients), [*tables, *outputs], list(gradients.values()), True, materialize_grads=True
        )
        for table, gradient in zip(tables, found, strict=False):
            assert table.grad is not None
            table.grad += gradient
        return list(found[len(tables) :])

    def state_dict(self) -> State:
        """To be merged into the learner's."""
        return {"photos": self.photos.state_dict()}
