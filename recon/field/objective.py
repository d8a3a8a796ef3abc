"""The loss of a picture: the common terms in their fused forms, and any others in plain PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recon.field.batch import Batch, ImageBatch, RayBatch
from recon.field.picture import Gradients, Picture
from recon.kernels.workspace import Workspace
from recon.losses.photometric import photo_loss
from recon.losses.rays import ray_losses


@dataclass(frozen=True)
class Term:
    """A loss that either field can train on. While its weight is 0, it and what it reads cost nothing."""

    name: str
    loss: Callable[[Picture, Batch], Tensor]  # a scalar
    weight: Callable[[float], float] = lambda progress: 1.0
    reads_geometry: bool = False  # alpha or depth


@dataclass(frozen=True)
class Verdict:
    losses: dict[str, Tensor]  # `loss`, `mse` and the parts of the loss
    gradients: Gradients
    errors: Tensor | None = None  # (R,): each ray's squared error


@dataclass(frozen=True)
class Objective:
    """An image is judged by L1 and SSIM. Rays have no neighbours, and are judged by their squared error."""

    ssim_weight: float = 0.0  # for images
    entropy_weight: float = 0.0  # these two for rays
    distortion_weight: float = 0.0

    def judge(
        self, picture: Picture, batch: Batch, terms: Sequence[Term], progress: float, workspace: Workspace
    ) -> Verdict:
        if isinstance(batch, ImageBatch):
            verdict = self._judge_image(picture, batch, workspace)
        else:
            assert isinstance(batch, RayBatch)
            verdict = self._judge_rays(picture, batch, workspace)
        for term in terms:
            value = term.weight(progress) * term.loss(picture, batch)
            verdict.losses[term.name] = value.detach()
            verdict.losses["loss"] = verdict.losses["loss"] + value.detach()
            verdict.gradients[value] = torch.ones_like(value)
        return verdict

    def _judge_image(self, picture: Picture, batch: ImageBatch, workspace: Workspace) -> Verdict:
        image = picture.color.detach().permute(2, 0, 1).contiguous()
        target = batch.planes if batch.ignore is None else torch.where(batch.ignore, image, batch.planes)
        terms, d_image = photo_loss(image, target, self.ssim_weight, workspace)
        if batch.ignore is not None:
            d_image.masked_fill_(batch.ignore, 0)
        losses = dict(zip(("l1", "dssim", "mse", "loss"), terms, strict=True))
        return Verdict(losses, {picture.color: d_image.permute(1, 2, 0)})

    def _judge_rays(self, picture: Picture, batch: RayBatch, workspace: Workspace) -> Verdict:
        color, totals = picture.rendered.color, picture.totals
        distortion_weight = self.distortion_weight / picture.rendered.path_across
        found = ray_losses(
            color.detach(), totals.detach(), batch, self.entropy_weight, distortion_weight, workspace
        )
        losses = dict(zip(("mse", "entropy", "distortion", "loss"), found.terms, strict=True))
        return Verdict(losses, {color: found.d_color, totals: found.d_totals}, found.errors)
