"""A cloud in training: parameters, optimizer state and per-point rates, which are resized together."""

import torch
from torch import Tensor

from recon.field.optimizer import FieldOptimizer, OptimizerSettings
from recon.points.densify import Plan, separate_clones, separate_halves, spatial_order
from recon.points.gaussians import Gaussians
from recon.points.recipe import Recipe


class Cloud:
    def __init__(self, gaussians: Gaussians, settings: OptimizerSettings, recipe: Recipe) -> None:
        self._recipe = recipe
        rates = {
            "means": recipe.mean_rate,
            "log_scales": recipe.scale_rate,
            "quaternions": recipe.rotation_rate,
            "opacity_logits": recipe.opacity_rate,
            "sh_dc": recipe.color_rate,
            "sh_rest": recipe.harmonics_rate,
        }
        betas = recipe.beta1, recipe.beta2
        self.optimizer = FieldOptimizer(
            gaussians.tensors(), rates, settings, "PerPointAdam", betas=betas, eps=1e-15, per_row_steps=True
        )

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians(**{name: param.detach() for name, param in self.optimizer.params.items()})

    @property
    def gradients(self) -> Gaussians:
        return Gaussians(
            **{name: param.grad for name, param in self.optimizer.params.items() if param.grad is not None}
        )

    @property
    def multipliers(self) -> Tensor | None:
        """(N, 1), or None where points have no rates of their own."""
        return self.optimizer.multipliers("means")

    def set_confidence(self, confidence: Tensor) -> None:
        """Doubtful points move faster."""
        multipliers = 1 + self._recipe.doubt * (-confidence[:, None]).sigmoid()
        self.optimizer.set_multipliers(self._recipe.rated.split("+"), multipliers)

    def relax(self, views: Tensor) -> None:
        """Multipliers settle as their points are seen; `views` is (N,)."""
        if self.multipliers is not None:
            size = self.gaussians.log_scales.amax(1, keepdim=True)
            settled = ((size - size.median()) * self._recipe.rate_size_exponent).exp()
            self.multipliers.lerp_(settled, 1 - (-views[:, None] / self._recipe.settle_views).exp())

    def densify(self, plan: Plan, boost: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Children keep their parent's moments and its multiplier, boosted.

        Returns the old row of each new one, and a mask of the children.
        """
        parents = torch.cat([plan.cloned, plan.split])
        sources = torch.cat([plan.kept, parents])
        order = spatial_order(self.gaussians.means[sources])
        new_row = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
        first, second = new_row[torch.searchsorted(plan.kept, parents)], new_row[len(plan.kept) :]
        self.optimizer.select(sources[order])

        clones = len(plan.cloned)
        separate_clones(self.gaussians, first[:clones], second[:clones], generator)
        separate_halves(self.gaussians, first[clones:], second[clones:], self._recipe)
        children = torch.zeros_like(order, dtype=torch.bool).index_fill_(0, torch.cat([first, second]), True)
        if self.multipliers is not None:
            self.multipliers[children] = (self.multipliers[children] * boost).clamp(
                max=self._recipe.most_multiplier
            )
        return sources[order], children
