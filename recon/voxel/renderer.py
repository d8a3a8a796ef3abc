"""The voxel field's parts in a step: its batch, its render, its loss and the way back to its gradients."""

from dataclasses import replace

from torch import Tensor

from recon.field.loss import FusedResult
from recon.field.protocol import Job
from recon.field.render import BatchRendering, RenderGradients
from recon.kernels.workspace import Workspace
from recon.losses.rays import RayLoss
from recon.voxel.batches import RayBatches
from recon.voxel.growth import GrowingGrid
from recon.voxel.pixels import DrawnRays
from recon.voxel.samples import Rays
from recon.voxel.space import BRICK
from recon.voxel.values import RayPass


class GridRenderer:
    def __init__(self, job: Job, grid: GrowingGrid, batches: RayBatches, workspace: Workspace) -> None:
        self._grid, self._batches, self._workspace = grid, batches, workspace
        self._views = len(job.scene.train)

    def batch(self, number: int, progress: float) -> DrawnRays:
        weights = self._grid.recipe.regularizers
        point_color = weights.point_color if self._grid.is_fine else weights.coarse_point_color
        return self._batches.draw(number, progress, point_color)

    def render(self, batch: DrawnRays, progress: float, geometry: bool) -> BatchRendering:
        """Marching gives the geometry for nothing."""
        trainer, recipe, size = self._grid.trainer, self._grid.recipe, self._batches.size
        values, rays = trainer.values, Rays(batch.origins, batch.directions, batch.offsets)
        sure_weight = recipe.marching.sure_weight * self._grid.is_fine  # the coarse fog is too faint to thin
        room = size.room_for(batch.weights)
        ray_pass = RayPass(values, rays, self._workspace, True, sure_weight, room=room)
        if room is None:
            size.count(len(ray_pass.samples), batch.weights)

        def backward(given: RenderGradients) -> None:
            assert given.d_totals is not None and given.errors is not None
            priors = batch.targets, recipe.regularizers.variation(values, self._views)
            sinks = replace(trainer.sinks, errors=given.errors, coverage=batch.coverage)
            found = ray_pass.backward(given.d_color, given.d_totals.contiguous(), sinks, *priors)
            if found.network is not None:
                trainer.add_gradient("network", found.network)
            self._batches.pool.record(batch, given.errors)

        path_across = BRICK * max(values.grid.space.size)
        return BatchRendering(batch, ray_pass.color.detach(), ray_pass.totals.detach(), backward, path_across)

    def loss(self, render: BatchRendering, workspace: Workspace) -> FusedResult:
        weights = self._grid.recipe.regularizers
        return RayLoss(weights.entropy, weights.distortion)(render, workspace)

    def parameters(self) -> dict[str, Tensor]:
        return self._grid.trainer.parameters()

    def add_gradient(self, name: str, gradient: Tensor) -> None:
        self._grid.trainer.add_gradient(name, gradient)
