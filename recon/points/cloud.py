"""A cloud in training: parameters, optimizer state and per-point rates, which are resized together."""

import torch
from torch import Tensor

from recon.field.optimizer_settings import OptimizerSettings
from recon.learning.optimizer import FieldOptimizer
from recon.optim import gaussian_rates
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
        self.ages = gaussians.means.new_zeros(len(gaussians))  # in steps that saw the point

    def _take_views(self) -> None:
        params = self.optimizer.params
        self.gaussians = _unflattened({name: param.detach() for name, param in params.items()})
        self.gradients = _unflattened(
            {name: param.grad for name, param in params.items() if param.grad is not None}
        )

    @property
    def multipliers(self) -> Tensor | None:
        """The means', (N, 1), or None where points have no rates of their own."""
        return self.optimizer.multipliers("means")

    def rate_by_age(self) -> None:
        """One multiplier for all of a point's parameters."""
        sizes = torch.zeros_like(self.gaussians.log_scales)
        rates = gaussian_rates(sizes, torch.ones_like(self.ages), 1, self.ages)
        self.optimizer.set_multipliers(list(self.optimizer.params), rates.others)

    def rate_by_age_and_shape(self, distances: Tensor, focal: float) -> None:
        rates = gaussian_rates(self.gaussians.log_scales, distances, focal, self.ages)
        self.optimizer.set_multipliers(["means"], rates.means)
        self.optimizer.set_multipliers(["quaternions"], rates.rotations)
        self.optimizer.set_multipliers(["log_scales", "opacity_logits", "sh_dc", "sh_rest"], rates.others)

    @property
    def opacity_step(self) -> float:
        """Adam's step is about its rate. Another optimizer's may be far smaller, and counts as none."""
        return self.optimizer.rates()["opacity_logits"] * self.optimizer.is_row_adam

    def select(self, rows: Tensor) -> None:
        self.optimizer.select(rows)
        self.ages = self.ages[rows]
        self._take_views()
        torch.cuda.empty_cache()  # the old tables' blocks are too small for any later ones, and would pile up

    def densify(self, plan: Plan, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Children keep their parent's moments and multipliers, and a little of its age.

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
        self.ages *= torch.where(children, self._recipe.inherited_age, 1.0)
        return sources[order], children


def _unflattened(tables: dict[str, Tensor]) -> Gaussians:
    return Gaussians(**{name: table.view(len(table), *ROW_SHAPES[name]) for name, table in tables.items()})
