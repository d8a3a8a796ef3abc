"""A voxel grid over tensors that its user owns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recon.kernels.subclasses import check_plain
from recon.voxel.grid import Grid
from recon.voxel.samples import Stepping
from recon.voxel.shading import CHANNELS, WIDTHS
from recon.voxel.space import BRICK, Space, box_frame
from recon.voxel.tree import CORNERS
from recon.voxel.values import GridValues

_SHADINGS: dict[tuple[int, ...], str] = {(3,): "diffuse", (9, 3): "harmonics"}


class VoxelGrid:
    """Values at X × Y × Z points that span the box from `low` to `high`, for `march_rays`.

    It keeps the tensors, not copies, so build it once and train them in place.

    Args:
        log_density: (X, Y, Z). Along one cell's length, `exp(-exp(log_density))` of the light passes.
        colors: (X, Y, Z, 3) logits, or (X, Y, Z, 9, 3) harmonics of logits.
        occupied: (X − 1, Y − 1, Z − 1) bools: the cells between the points that rays do not skip.
        near, far: The part of each ray that counts, in lengths of its direction.
        step: Between samples, in cells.
        min_alpha: A fainter sample is dropped, and gets no gradient.
        min_transmittance: A ray ends when less light is left.
    """

    def __init__(
        self,
        log_density: Tensor,
        colors: Tensor,
        low: Sequence[float] | Tensor,
        high: Sequence[float] | Tensor,
        *,
        occupied: Tensor | None = None,
        near: float = 0.0,
        far: float = 1e10,
        step: float = 0.5,
        min_alpha: float = 0.0,
        min_transmittance: float = 1e-4,
    ) -> None:
        self.log_density, self.colors, self._shape = log_density, colors, tuple(log_density.shape)
        if len(self._shape) != 3 or min(self._shape) < 2:
            raise ValueError(f"log_density must be (X, Y, Z), each at least 2; got {self._shape}")
        if not (step >= 0.05 and 0 <= near < far):
            raise ValueError(f"step must be at least 0.05, and 0 <= near < far; got {step}, {near} and {far}")
        sides = tuple(side - 1 for side in self._shape)
        if occupied is None:
            occupied = torch.ones(sides, dtype=torch.bool, device=log_density.device)
        elif occupied.shape != sides or occupied.dtype != torch.bool:
            raise ValueError(
                f"occupied must be bools of shape {sides}; got {occupied.dtype} {occupied.shape}"
            )
        self._check_tensors(log_density.device)
        self._stepping = Stepping(step, min_alpha, min_transmittance)
        self._grid = Grid.of_cells(
            _space(sides, low, high, near, far), occupied.to(log_density.device).nonzero().int()
        )
        self._number_rows_as_the_tensors_do()

    def _number_rows_as_the_tensors_do(self) -> None:
        grid, (_, y, z) = self._grid, self._shape
        strides = grid.cells.new_tensor([y * z, z, 1])
        first, offsets = (
            (points * strides).sum(1) for points in (grid.cells, grid.cells.new_tensor(CORNERS))
        )
        grid.corners.copy_(first[:, None] + offsets)
        grid.rows = self.log_density.numel()

    def _check_tensors(self, device: torch.device) -> None:
        log_density, colors = self.log_density, self.colors
        for name, tensor in {"log_density": log_density, "colors": colors}.items():
            check_plain(name, tensor)
            if not tensor.is_floating_point() or tensor.device != device:
                raise ValueError(
                    f"{name} must be floating-point, on {device}; got {tensor.dtype} on {tensor.device}"
                )
        if log_density.shape != self._shape:
            raise ValueError(f"log_density is no longer {self._shape}; after a resize, build a new VoxelGrid")
        if colors.shape[:3] != self._shape or colors.shape[3:] not in _SHADINGS:
            allowed = " or ".join(str(self._shape + row) for row in _SHADINGS)
            raise ValueError(f"colors has shape {tuple(colors.shape)}; it must be {allowed}")

    @property
    def values(self) -> GridValues:
        """The tensors as they are now, laid out for the kernels and still differentiable."""
        self._check_tensors(self._grid.device)
        rows, shading = self._grid.rows, _SHADINGS[self.colors.shape[3:]]
        dtype = torch.promote_types(self.log_density.dtype, torch.float32)
        log_density = self.log_density.to(dtype).reshape(rows, 1).contiguous()
        colors = self.colors.to(dtype).reshape(rows, -1)
        features = torch.nn.functional.pad(colors, (0, CHANNELS[shading] - colors.shape[1])).contiguous()
        unused_network = features.new_zeros(36 + WIDTHS[0], WIDTHS[0])
        return GridValues(self._grid, log_density, features, unused_network, shading, self._stepping)


def _space(
    sides: tuple[int, ...],
    low: Sequence[float] | Tensor,
    high: Sequence[float] | Tensor,
    near: float,
    far: float,
) -> Space:
    """The box, grown beyond `high` to whole bricks."""
    start, end = (
        torch.as_tensor(corner, dtype=torch.float64, device="cpu").detach() for corner in (low, high)
    )
    if not (start.shape == end.shape == (3,) and (start < end).all() and (end - start).isfinite().all()):
        raise ValueError(
            f"low and high must be three finite numbers each, with low < high; got {low} and {high}"
        )
    bricks = tuple(-(-side // BRICK) for side in sides)
    end = start + (end - start) * start.new_tensor(bricks) * BRICK / start.new_tensor(sides)
    return Space("bounded", box_frame(start, end), near, far, bricks)
