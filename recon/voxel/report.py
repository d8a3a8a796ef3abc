"""What TensorBoard shows of a grid in training."""

import torch
from torch import Tensor

from recon.field.protocol import Report
from recon.voxel.grid import Grid
from recon.voxel.trainer import GridTrainer

SLICE_SIDE = 256  # in pixels; smaller cells are not told apart


def grid_report(trainer: GridTrainer, batch_rays: int) -> Report:
    rates = trainer.tables.rates() | trainer.network.rates()
    report = Report({f"rates/{name}": rate for name, rate in rates.items()})
    report.scalars["voxels/rays_a_batch"] = batch_rays
    report.scalars["voxels/resolution"] = float(trainer.grid.space.cells.max()) * 2**trainer.grid.tree.deepest
    if (multipliers := trainer.tables.multipliers("density")) is not None:
        report.histograms["voxels/multipliers"] = multipliers
    if trainer.counts is not None:
        report.histograms["voxels/view_counts"] = trainer.counts
        report.images.update(_count_slices(trainer.grid, trainer.counts))
    return report


def _count_slices(grid: Grid, counts: Tensor) -> dict[str, Tensor]:
    """The middle slice along each axis."""
    size, slices = grid.space.cells.tolist(), {}
    zoom = max(min(SLICE_SIDE // max(size), 2**grid.tree.deepest), 1)
    across = [(torch.arange(zoom * side, device=grid.device) + 0.5) / zoom for side in size]
    for axis, name in enumerate("xyz"):
        lines = [line[len(line) // 2, None] if other == axis else line for other, line in enumerate(across)]
        cells = grid.find(torch.cartesian_prod(*lines))
        picture = counts[grid.corners[cells, 0], 0] * (cells >= 0) / counts.max()
        slices[f"view_counts/{name}"] = picture.view(*map(len, lines)).squeeze(axis).T.flip(0)
    return slices
