"""A voxel grid that renders and can be stored, and the differentiable ray marcher."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recon.background.sky import SKY_TERMS, sky_colors
from recon.data.camera import Camera, fitted
from recon.errors import InputError
from recon.field.protocol import Color, Rendering, State
from recon.field.render import mean_depth
from recon.field.surface import Surface
from recon.kernels.subclasses import check_plain
from recon.kernels.workspace import Workspace
from recon.learning.stored import stored_tensor
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.inpainting import inpainted
from recon.voxel.marching import march
from recon.voxel.own_grid import VoxelGrid
from recon.voxel.samples import Rays, Stepping
from recon.voxel.scatter import Sinks
from recon.voxel.space import Space
from recon.voxel.surface import surface_along
from recon.voxel.tree import CORNERS
from recon.voxel.values import GridValues, RayPass

WEIGHING_SIDE = 256  # of the pictures in which contributions are measured
EMPTY = -20.0  # a log density


@dataclass(frozen=True)
class VoxelField:
    values: GridValues
    multipliers: Tensor | None = None  # (rows, 1): each voxel's learning-rate multiplier
    fills_gaps: bool = False  # the photos showed no background, so a gap is a place that none of them saw
    sky: Tensor | None = None  # what the photos showed behind the subject, in the place of a background

    primitive_name: ClassVar[str] = "voxels"
    interpolates: ClassVar[bool] = True

    @property
    def primitives(self) -> int:
        return self.values.grid.rows

    def parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        """The log density, the colour features and the colour network's weights."""
        return self.values.log_density, self.values.features, self.values.network

    @torch.no_grad()
    def render(self, camera: Camera, background: Color, stride: int = 1) -> Rendering:
        """A ray has no width, so the stride changes nothing."""
        origins, directions = camera.rays(self.values.grid.device)
        color, totals = _render(self.values, origins, directions)
        behind = color.new_tensor(background) if self.sky is None else sky_colors(self.sky, directions)
        if self.fills_gaps:
            behind = inpainted(color, totals[..., s.ALPHA], behind)
        return _finished(color, totals, behind)

    @torch.no_grad()
    def render_surface(self, camera: Camera) -> Surface:
        grid, log_density, stepping = self.values.grid, self.values.log_density, self.values.stepping
        workspace = Workspace(grid.device)
        runs = [
            surface_along(grid, log_density, rays, march(grid, log_density, rays, stepping, workspace))
            for rays in ray_runs(*camera.rays(grid.device))
        ]
        found = torch.cat(runs).view(camera.height, camera.width, 5)
        return Surface.where_solid(found[..., 0], found[..., 1:4], found[..., 4])

    def render_rates(self, camera: Camera) -> Tensor:
        return self.rates_along(*camera.rays(self.values.grid.device))[0]

    @torch.no_grad()
    def rates_along(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """The mean multiplier of what each ray hits, and its totals."""
        rates = torch.ones_like(self.values.log_density) if self.multipliers is None else self.multipliers
        scale = 2 * rates.max() if len(rates) else 1.0  # rates are rendered as a grey between 0 and ½
        greys = replace(self.values, features=(rates / scale).logit(1e-4).repeat(1, 4), shading="diffuse")
        color, totals = _render(greys, origins, directions)
        return scale * color[..., 0] / totals[..., s.ALPHA].clamp(min=1e-6), totals

    def positions(self) -> Tensor:
        return _row_positions(self.values.grid)

    @torch.enable_grad()
    def contributions(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """In a grey grid, the picture's gradient by a voxel's colour logit is a quarter of its share."""
        greys = self.values.features.new_zeros(self.primitives, 4).requires_grad_()
        grid = VoxelField(replace(self.values, features=greys, shading="diffuse"))
        red = march_rays(grid, *fitted(camera, WEIGHING_SIDE).rays(greys.device)).color[..., 0]
        shares = 4 * torch.autograd.grad(red.mean(), greys)[0][:, 0]
        rows = (shares > 0).nonzero()[:, 0]
        return rows, shares[rows]

    def only(self, kept: Tensor) -> Self:
        """The grid keeps its other voxels too, but empty."""
        log_density = self.values.log_density.where(kept.to(self.values.grid.device)[:, None], EMPTY)
        return replace(self, values=replace(self.values, log_density=log_density), sky=None)

    def unfilled(self) -> Self:
        return replace(self, fills_gaps=False)

    def state_dict(self) -> State:
        values = self.values
        return {
            "space": values.grid.space.state_dict(),
            "cells": values.grid.cells.short(),
            "levels": values.grid.levels.to(torch.uint8),
            "log_density": values.log_density.detach(),
            "features": values.features.detach(),
            "network": values.network.detach(),
            "shading": values.shading,
            "stepping": torch.tensor(astuple(values.stepping), dtype=torch.float64),
            "multipliers": self.multipliers,
            "fills_gaps": self.fills_gaps,
            "sky": self.sky,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        cells = stored_tensor(state, "cells", (None, 3), device, torch.int16).int()
        space = Space.from_state(state.get("space", {}))
        levels = stored_tensor(state, "levels", (len(cells),), device, torch.uint8).int()
        if (levels > space.deepest).any() or (
            (cells < 0) | (cells >> levels[:, None] >= space.cells.to(device))
        ).any():
            raise InputError("the stored grid has cells outside itself")
        stepping = Stepping(
            *stored_tensor(state, "stepping", (3,), space.cells.device, torch.float64).tolist()
        )
        if stepping.step < 0.05:
            raise InputError(f"the stored step of {stepping.step} cells is too short")
        grid = Grid.of_cells(space, cells, levels)
        tensors = [
            stored_tensor(state, name, (None, None), device)
            for name in ("log_density", "features", "network")
        ]
        try:
            values = GridValues(grid, tensors[0], tensors[1], tensors[2], str(state.get("shading")), stepping)
        except ValueError as error:
            raise InputError(f"the stored {error}") from error
        has_rates = state.get("multipliers") is not None
        multipliers = stored_tensor(state, "multipliers", (grid.rows, 1), device) if has_rates else None
        sky = None if state.get("sky") is None else stored_tensor(state, "sky", (SKY_TERMS, 3), device)
        return cls(values, multipliers, state.get("fills_gaps") is True, sky)


def march_rays(
    field: VoxelField | VoxelGrid, origins: Tensor, directions: Tensor, background: Color = (0.0, 0.0, 0.0)
) -> Rendering:
    """Renders rays of shape (..., 3). The result is differentiable by them and by the field's tensors.

    Depth is in lengths of `directions`.
    """
    if origins.shape != directions.shape or origins.shape[-1:] != (3,):
        raise ValueError(
            f"origins and directions must both be (..., 3); got "
            f"{tuple(origins.shape)} and {tuple(directions.shape)}"
        )
    check_plain("origins", origins)
    check_plain("directions", directions)
    values = field.values
    rays = [tensor.to(values.log_density).reshape(-1, 3).contiguous() for tensor in (origins, directions)]
    outputs = _March.apply(values, *rays, values.log_density, values.features, values.network)
    color, totals = outputs.view(*origins.shape[:-1], 3 + s.RAY_TOTALS).split([3, s.RAY_TOTALS], -1)
    return _finished(color, totals, outputs.new_tensor(background))


class _March(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: GridValues, origins: Tensor, directions: Tensor, *parameters: Tensor
    ) -> Tensor:
        context.save_for_backward(*parameters, origins, directions)
        rays, needed = _centred(origins.detach(), directions.detach()), context.needs_input_grad
        workspace = Workspace(values.grid.device)
        context.ray_pass = RayPass(values, rays, workspace, training=any(needed), by_rays=any(needed[1:3]))
        return torch.cat([context.ray_pass.color, context.ray_pass.totals], 1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        d_log_density, d_features = map(torch.zeros_like, context.saved_tensors[:2])
        found = context.ray_pass.backward(
            d_outputs[:, :3], d_outputs[:, 3:].contiguous(), Sinks(d_log_density, d_features)
        )
        return None, found.origins, found.directions, d_log_density, d_features, found.network


def _row_positions(grid: Grid) -> Tensor:
    owners, corners = grid.row_owners()
    cells, scale = grid.cells[owners], 2 ** grid.levels[owners, None]
    return grid.world_points((cells + cells.new_tensor(CORNERS)[corners]) / scale, grid.cell_charts[owners])


def _centred(origins: Tensor, directions: Tensor) -> Rays:
    return Rays(origins, directions, origins.new_full((len(origins),), 0.5))


def ray_runs(origins: Tensor, directions: Tensor) -> Iterator[Rays]:
    """Rays of shape (..., 3), in runs whose samples fit a CPU's cache or fill a GPU."""
    length = 1 << 16 if origins.is_cuda else 1 << 14
    return map(_centred, origins.view(-1, 3).split(length), directions.view(-1, 3).split(length))


def _render(values: GridValues, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    """Premultiplied colour, and totals."""
    workspace = Workspace(values.grid.device)
    passes = (RayPass(values, rays, workspace) for rays in ray_runs(origins, directions))
    outputs = torch.cat([torch.cat([one.color, one.totals], 1) for one in passes])
    color, totals = outputs.view(*origins.shape[:-1], 3 + s.RAY_TOTALS).split([3, s.RAY_TOTALS], -1)
    return color, totals


def _finished(color: Tensor, totals: Tensor, behind: Tensor) -> Rendering:
    alpha = totals[..., s.ALPHA]
    color = color + (1 - alpha[..., None]) * behind
    return Rendering(color.clamp(0, 1), mean_depth(totals), alpha)
