"""Carries samples' gradients on to the origins and directions of their rays."""

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Rays, Samples


class RayGradient:
    """Sums `d_origins` and `d_directions`. How the distortion depends on a chart's length is left out."""

    def __init__(
        self, grid: Grid, log_density: Tensor, table: Tensor, rays: Rays, workspace: Workspace
    ) -> None:
        self._grid, self._log_density, self._table = grid, log_density.detach(), table.detach()
        self._rays, self._workspace = rays, workspace
        self.d_origins, self.d_directions = rays.origins.new_zeros(2, *rays.origins.shape)

    @torch.enable_grad()
    def _reference_add(
        self, samples: Samples, d_log_density: Tensor | None, d_features: Tensor | None, d_totals: Tensor
    ) -> None:
        leaves = [tensor.detach().requires_grad_() for tensor in (self._rays.origins, self._rays.directions)]
        cells, ray = samples.places[:, s.CELL], samples.places[:, s.RAY]
        fractions, depths = reference.follow_rays(self._grid, samples, *leaves)
        loss = depths.new_zeros(())
        if d_log_density is not None:
            loss += (
                reference.interpolate(self._grid, cells, fractions, self._log_density)[:, 0] @ d_log_density
            )
            loss += (samples.values[:, s.SAMPLE_WEIGHT] * depths) @ d_totals[ray, s.DEPTH_SUM]
        if d_features is not None:
            loss += (reference.interpolate(self._grid, cells, fractions, self._table) * d_features).sum()
        d_origins, d_directions = torch.autograd.grad(loss, leaves)
        self.d_origins += d_origins
        self.d_directions += d_directions

    @with_twin(_reference_add)
    def add(
        self, samples: Samples, d_log_density: Tensor | None, d_features: Tensor | None, d_totals: Tensor
    ) -> None:
        """Either gradient may be left out. That of the samples' depths is added with the density's."""
        arguments = pack(
            "RayGradientArgs",
            self._grid.device,
            grid=self._grid.arguments,
            samples=samples.arguments,
            origins=self._rays.origins,
            directions=self._rays.directions,
            log_density=self._log_density,
            table=cuda.aligned(self._table),
            d_log_density=d_log_density,
            d_features=d_features,
            d_totals=d_totals,
            d_places=self._workspace.take("d_places", len(samples), 3),
            d_origins=self.d_origins,
            d_directions=self.d_directions,
            channels=self._table.shape[1],
            near=self._grid.space.near,
            far=self._grid.space.far,
        )
        launch("ray_gradient", "place_gradients", arguments, threads=len(samples))
        launch("ray_gradient", "ray_gradients", arguments, threads=samples.rays)
