"""A cloud of Gaussians that renders and can be stored."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.field.protocol import Color, Rendering, State
from recon.field.stored import stored_tensor
from recon.field.surface import Surface
from recon.kernels.workspace import Workspace
from recon.points import splats as s
from recon.points.blending import blend
from recon.points.facets import Facets
from recon.points.gaussians import ROW_SHAPES, Gaussians
from recon.points.projector import Projection
from recon.points.rasterize import rasterize, split_planes


@dataclass(frozen=True)
class PointField:
    gaussians: Gaussians
    multipliers: Tensor | None = None  # (N, 1): each point's learning-rate multiplier
    antialiased: bool = False

    @property
    def primitives(self) -> int:
        return len(self.gaussians)

    @torch.no_grad()
    def render(self, camera: Camera, background: Color) -> Rendering:
        rendering = rasterize(self.gaussians, camera, background, antialiased=self.antialiased)
        return Rendering(rendering.color.clamp(0, 1), rendering.depth, rendering.alpha)

    @torch.no_grad()
    def render_surface(self, camera: Camera) -> Surface:
        gaussians, projection, workspace = self._projected(camera)
        facets = Facets(gaussians, projection, workspace)
        size = camera.width, camera.height
        _, totals = split_planes(
            blend(projection.splats, size, (0.0, 0.0, 0.0), workspace, facets=facets).image
        )
        return Surface.where_solid(
            totals[..., s.SKIN_DEPTH], totals[..., s.NORMAL_SUM :], totals[..., s.ALPHA]
        )

    @torch.no_grad()
    def render_rates(self, camera: Camera) -> Tensor:
        _, projection, workspace = self._projected(camera)
        splats = projection.splats
        splats[:, s.RED] = self._multipliers()[:, 0]
        planes = blend(splats, (camera.width, camera.height), (0.0, 0.0, 0.0), workspace, geometry=True).image
        return planes[0] / planes[s.ALPHA_PLANE].clamp(min=1e-6)

    def _projected(self, camera: Camera) -> tuple[Gaussians, Projection, Workspace]:
        """Without the harmonics."""
        gaussians, workspace = self.gaussians.map(Tensor.contiguous), Workspace(self.gaussians.means.device)
        return gaussians, Projection(gaussians, camera, workspace, 0, antialiased=self.antialiased), workspace

    def state_dict(self) -> State:
        tensors = self.gaussians.map(Tensor.detach).tensors()
        return {**tensors, "multipliers": self._multipliers(), "antialiased": self.antialiased}

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        multipliers = stored_tensor(state, "multipliers", (None, 1), device)
        tensors = {
            name: stored_tensor(state, name, (len(multipliers), *row), device)
            for name, row in ROW_SHAPES.items()
        }
        return cls(Gaussians(**tensors), multipliers, state.get("antialiased") is True)

    def _multipliers(self) -> Tensor:
        return (
            torch.ones_like(self.gaussians.opacity_logits) if self.multipliers is None else self.multipliers
        )
