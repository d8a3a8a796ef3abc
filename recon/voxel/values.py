"""A voxel field's values, and one pass of rays through them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from torch import Tensor

from recon.kernels.workspace import Workspace
from recon.voxel.compositing import Composite, interpolate, premultiplied, premultiplied_backward
from recon.voxel.grid import Grid
from recon.voxel.marching import Room, march
from recon.voxel.ray_gradient import ray_gradients
from recon.voxel.samples import Rays, Samples, Stepping
from recon.voxel.scatter import Sinks, Variation, scatter
from recon.voxel.shading import (
    CHANNELS,
    WIDTHS,
    Passes,
    Shaded,
    shade_diffuse,
    shade_harmonics,
    shade_network,
)
from recon.voxel.thinning import thin


@dataclass(frozen=True)
class GridValues:
    grid: Grid
    log_density: Tensor  # (rows, 1), per cell length
    features: Tensor  # (rows, CHANNELS[shading]); the first three are logits of the diffuse colour
    network: Tensor
    shading: str
    stepping: Stepping

    def __post_init__(self) -> None:
        shapes = [tuple(tensor.shape) for tensor in (self.log_density, self.features, self.network)]
        tables = [(self.grid.rows, 1), (self.grid.rows, CHANNELS.get(self.shading))]
        if shapes not in [[*tables, (36 + width, width)] for width in WIDTHS]:
            raise ValueError(
                f"density, features and network of shapes {shapes} do not fit "
                f"{self.grid.rows} rows with {self.shading!r} shading"
            )

    def restepped(self, factor: float) -> Self:
        return replace(self, stepping=self.stepping.scaled(factor))


class PassGradients(NamedTuple):
    network: Tensor | None
    origins: Tensor | None = None
    directions: Tensor | None = None


class RayPass:
    """Each ray's `color` (R, 3), premultiplied by alpha, and its `totals`. Both live in the workspace.

    With a `sure_weight`, the grid's gradient is estimated from some of the samples: see `thinning`.
    """

    def __init__(
        self,
        values: GridValues,
        rays: Rays,
        workspace: Workspace,
        training: bool = False,
        sure_weight: float = 0.0,
        by_rays: bool = False,
        room: Room | None = None,
    ) -> None:
        self._values, self._rays, self._workspace, self._sure_weight = values, rays, workspace, sure_weight
        self._directions = rays.directions.detach().requires_grad_() if by_rays else rays.directions
        self._shades_samples = values.shading in ("diffuse", "samples")
        self.samples = march(values.grid, values.log_density, rays, values.stepping, workspace, room)
        self._features = interpolate(values.grid, self.samples, values.features, workspace)
        if self._shades_samples:
            passes: Passes = "both" if training and not sure_weight else "forward"
            self._colors, self._shade_backward = self._shade(self._features, self.samples, passes)
            self._composite = Composite(self.samples, self._colors, workspace)
            self.color = self._composite.sums[:, :3]
        else:
            self._composite = Composite(self.samples, self._features, workspace)
            self._colors, self._shade_backward = self._shade(
                self._composite.sums, None, "both" if training else "forward"
            )
            self.color = premultiplied(self._colors, self._composite.totals, workspace)
        self.totals = self._composite.totals

    def _shade(self, features: Tensor, samples: Samples | None, passes: Passes) -> Shaded:
        values = self._values
        if values.shading == "diffuse":
            return shade_diffuse(features)
        if values.shading == "harmonics":
            return shade_harmonics(features, self._directions)
        return shade_network(values.network, features, self._directions, samples, self._workspace, passes)

    def backward(
        self,
        d_color: Tensor,
        d_totals: Tensor,
        sinks: Sinks,
        targets: Tensor | None = None,
        variation: Variation | None = None,
    ) -> PassGradients:
        """Adds the grid's gradients to `sinks`, and returns the others. `targets` is as for `Composite`."""
        values, samples, workspace = self._values, self.samples, self._workspace
        if self._shades_samples:
            d_values, d_log_density = self._composite.backward(d_color, d_totals, targets)
        else:
            d_shades, d_totals = premultiplied_backward(
                self._colors, self.totals, d_color, d_totals, workspace
            )
            shading = self._shade_backward(d_shades)
            d_values, d_log_density = self._composite.backward(shading.features, d_totals)

        shade_backward = self._shade_backward
        if self._sure_weight:
            reshaded = self._features if self._shades_samples else self._features[:, :0]
            few = thin(samples, d_log_density, d_values, reshaded, self._sure_weight, workspace)
            samples, d_log_density, d_values = few.samples, few.d_log_density, few.gradients
            if self._shades_samples:
                _, shade_backward = self._shade(few.features, samples, "backward")
        if self._shades_samples:
            shading = shade_backward(d_values)
            d_values = shading.features
        gradients = d_log_density, d_values.contiguous()
        scatter(values.grid, samples, *gradients, sinks, workspace, variation)

        if not self._directions.requires_grad:
            return PassGradients(shading.network)
        tables = values.log_density.detach(), values.features.detach()
        d_origins, d_directions = ray_gradients(
            values.grid, tables, self._rays, samples, gradients, d_totals, workspace
        )
        if shading.directions is not None:
            d_directions += shading.directions
        return PassGradients(shading.network, d_origins, d_directions)
