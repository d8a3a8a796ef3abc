"""A cloud in training: parameters, optimizer state and per-point rates, which are resized together."""

import torch
from torch import Tensor

from recon.field.optimizer import FieldOptimizer, OptimizerSettings
from recon.points.densify import Plan, separate_clones, separate_halves, spatial_order
from recon.points.gaussians import ROW_SHAPES, Gaussians
from recon.points.recipe import Recipe


def base_rates(recipe: Recipe) -> dict[str, float]:
    return {
        "means": recipe.mean_rate,
        "log_scales": recipe.scale_rate,
        "quaternions": recipe.rotation_rate,
        "opacity_logits": recipe.opacity_rate,
        "sh_dc": recipe.color_rate,
        "sh_rest": recipe.harmonics_rate,
    }


class Cloud:
    def __init__(self, gaussians: Gaussians, settings: OptimizerSettings, recipe: Recipe) -> None:
        self._recipe = recipe
        betas = recipe.beta1, recipe.beta2
        tables = {name: tensor.flatten(1) for name, tensor in gaussians.tensors().items()}
        self.optimizer = FieldOptimizer(
            tables,
            base_rates(recipe),
            settings,
            "PerPointAdam",
            betas=betas,
            eps=1e-15,
            per_row_steps=recipe.per_row_steps,
        )
        self._take_views()

    def _take_views(self) -> None:
        params = self.optimizer.params
        self.gaussians = _unflattened({name: param.detach() for name, param in params.items()})
        self.gradients = _unflattened(
            {name: param.grad for name, param in params.items() if param.grad is not None}
        )

    @property
    def multipliers(self) -> Tensor | None:
        """(N, 1), or None where points have no rates of their own."""
        return self.optimizer.multipliers("means")

    def set_confidence(self, confidence: Tensor) -> None:
        """Doubtful points move faster."""
        multipliers = 1 + self._recipe.doubt * (-confidence[:, None]).sigmoid()
        self.optimizer.set_multipliers(list(self.optimizer.params), multipliers)

    def relax(self, views: Tensor, visibility: Tensor) -> None:
        """Multipliers settle as their points are seen: `views` times just now, and in a `visibility`
        share of all batches.

        A point that few views see gets few steps, so it settles at a higher multiplier than its neighbours.
        """
        recipe = self._recipe
        if self.multipliers is not None:
            settled = (visibility.clamp(min=1e-3) ** -recipe.visibility_exponent).clamp(
                max=recipe.most_multiplier
            )
            self.multipliers.lerp_(settled[:, None], 1 - (-views[:, None] / recipe.settle_views).exp())

    @property
    def opacity_step(self) -> float:
        """Adam's step is about its rate. Another optimizer's may be far smaller, and counts as none."""
        return self.optimizer.rates()["opacity_logits"] * self.optimizer.is_row_adam

    def select(self, rows: Tensor) -> None:
        self.optimizer.select(rows)
        self._take_views()

    def densify(self, plan: Plan, boost: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Children keep their parent's moments and its multiplier, boosted.

        Returns the old row of each new one, and a mask of the children.
        """
        parents = torch.cat([plan.cloned, plan.split])
        sources = torch.cat([plan.kept, parents])
        order = spatial_order(self.gaussians.means[sources])
        new_row = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
        first, second = new_row[torch.searchsorted(plan.kept, parents)], new_row[len(plan.kept) :]
        self.select(sources[order])

        clones = len(plan.cloned)
        separate_clones(self.gaussians, first[:clones], second[:clones], self._recipe, generator)
        separate_halves(self.gaussians, first[clones:], second[clones:], self._recipe)
        children = torch.zeros_like(order, dtype=torch.bool).index_fill_(0, torch.cat([first, second]), True)
        if self.multipliers is not None:
            self.multipliers[children] = (self.multipliers[children] * boost).clamp(
                max=self._recipe.most_multiplier
            )
        return sources[order], children


def _unflattened(tables: dict[str, Tensor]) -> Gaussians:
    return Gaussians(**{name: table.view(len(table), *ROW_SHAPES[name]) for name, table in tables.items()})
