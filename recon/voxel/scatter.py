"""Adds samples' gradients to the rows of the grid, and marks the rows touched."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recon.kernels.dispatch import backend_for, launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Samples


@dataclass(frozen=True)
class Sinks:
    """What a scatter adds to."""

    density_gradient: Tensor  # (rows, 1)
    feature_gradient: Tensor | None = None  # (rows, C)
    touched: Tensor | None = None  # (rows,) bool
    tallies: Tensor | None = None  # (cells, TALLY_SIZE), which need the rays' `errors` and `coverage`
    errors: Tensor | None = None  # (R,)
    coverage: Tensor | None = None  # (R, 2)


@dataclass(frozen=True)
class Variation:
    """Total variation at each sample's cell, as a mean over the samples, with its two weights."""

    log_density: Tensor
    table: Tensor
    density_variation: float
    feature_variation: float

    def shared_among(self, samples: int) -> "Variation":
        weights = {
            name: getattr(self, name) / max(samples, 1) for name in ("density_variation", "feature_variation")
        }
        return replace(self, **weights)


def _tallies(samples: Samples, sinks: Sinks) -> Tensor:
    assert sinks.errors is not None and sinks.coverage is not None
    ray, (weights, depths) = samples.places[:, s.RAY], samples.values[:, [s.SAMPLE_WEIGHT, s.SAMPLE_DEPTH]].T
    errors, (pixels, areas) = sinks.errors[ray].nan_to_num(0, 0, 0), sinks.coverage[ray].T
    return weights[:, None] * torch.stack(
        [torch.ones_like(weights), pixels * errors, pixels, areas * depths.square()], 1
    )


def _reference_scatter(
    grid: Grid,
    samples: Samples,
    d_log_density: Tensor,
    d_features: Tensor | None,
    sinks: Sinks,
    workspace: Workspace,
    variation: Variation | None = None,
) -> None:
    variation = variation and variation.shared_among(len(samples))
    cells = samples.places[:, s.CELL]
    rows, weights = grid.corners[cells].flatten(), reference.trilinear_weights(samples.values[:, :3])
    slope = torch.func.grad(reference.total_variation, 2)

    def add(total: Tensor, gradient: Tensor) -> None:
        total.index_add_(0, rows, (weights[:, :, None] * gradient[:, None]).flatten(0, 1))

    add(sinks.density_gradient, d_log_density[:, None])
    if variation:
        sinks.density_gradient.add_(
            slope(grid, cells, variation.log_density), alpha=variation.density_variation
        )
    if sinks.touched is not None:
        sinks.touched[rows] = True
    if sinks.tallies is not None:
        sinks.tallies.index_add_(0, cells, _tallies(samples, sinks))
    if d_features is not None and sinks.feature_gradient is not None:
        add(sinks.feature_gradient, d_features)
        if variation:
            sinks.feature_gradient.add_(
                slope(grid, cells, variation.table), alpha=variation.feature_variation
            )


@with_twin(_reference_scatter, like=lambda grid, samples, *_, **__: samples.values)
def scatter(
    grid: Grid,
    samples: Samples,
    d_log_density: Tensor,
    d_features: Tensor | None,
    sinks: Sinks,
    workspace: Workspace,
    variation: Variation | None = None,
) -> None:
    on_cuda = backend_for(samples.values) == "cuda"
    if variation and not on_cuda:  # a GPU divides by a count that only it knows
        variation = variation.shared_among(len(samples))
    members = {
        "samples": samples.arguments,
        "corners": grid.corners,
        "d_log_density": d_log_density,
        "d_features": d_features,
        "channels": 4 if d_features is None else d_features.shape[1],
        **vars(sinks),
        **(vars(variation) if variation else {}),
    }
    if on_cuda:
        arguments = pack("ScatterArgs", grid.device, **members)
        launch("scatter", "scatter_density", arguments, threads=8 * len(samples))
        if d_features is not None:
            launch("scatter", "scatter_features", arguments, threads=d_features.numel())
        return
    slabs, slices = grid.space.size[0] << grid.tree.deepest + 1, torch.get_num_threads()
    arguments = pack(
        "ScatterArgs",
        grid.device,
        **members,
        order=workspace.take("order", len(samples), dtype=torch.int32),
        slab_starts=workspace.take("slab_starts", slabs + 1, dtype=torch.int32),
        histograms=workspace.take("histograms", slices, slabs, dtype=torch.int32),
        slabs=slabs,
        slices=slices,
    )
    launch("scatter", "scatter", arguments)
