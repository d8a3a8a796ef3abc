"""What TensorBoard shows of a grid in training."""

from torch import Tensor

from recon.field.protocol import Report
from recon.voxel.grid import Grid
from recon.voxel.trainer import GridTrainer


def grid_report(trainer: GridTrainer, batch_rays: int) -> Report:
    rates = trainer.tables.rates() | trainer.network.rates()
    report = Report({f"rates/{name}": rate for name, rate in rates.items()})
    report.scalars["voxels/rays_a_batch"] = batch_rays
    report.scalars["voxels/resolution"] = float(trainer.grid.space.cells.max())
    if (multipliers := trainer.tables.multipliers("density")) is not None:
        report.histograms["voxels/multipliers"] = multipliers
    if trainer.counts is not None:
        report.histograms["voxels/view_counts"] = trainer.counts
        report.images.update(_count_slices(trainer.grid, trainer.counts))
    return report


def _count_slices(grid: Grid, counts: Tensor) -> dict[str, Tensor]:
    """The middle slice along each axis."""
    size, slices = grid.space.cells.tolist(), {}
    for axis, name in enumerate("xyz"):
        others = [other for other in range(3) if other != axis]
        chosen = (grid.cells[:, axis] == size[axis] // 2).nonzero()[:, 0]
        picture = counts.new_zeros(size[others[0]], size[others[1]])
        picture[grid.cells[chosen][:, others].unbind(1)] = counts[grid.corners[chosen, 0], 0] / counts.max()
        slices[f"view_counts/{name}"] = picture.T.flip(0)
    return slices
