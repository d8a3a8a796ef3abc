"""Picks the samples that are worth a gradient.

Most samples add little to their ray, yet each would cost as much in the backward pass and the optimizer. So
one lighter than `sure_weight` is kept with a chance of weight / sure_weight, and its weight and gradients
are divided by that chance. Marks are spaced evenly along each ray's light, and a sample is kept if it absorbs
one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.dispatch import backend_for, launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.samples import Samples


@dataclass(frozen=True)
class Thinned:
    """On a GPU the tables keep their length, and `samples.starts` says how much of them is in use."""

    samples: Samples
    d_log_density: Tensor
    gradients: Tensor
    features: Tensor


def _reference_thin(
    samples: Samples,
    d_log_density: Tensor,
    gradients: Tensor,
    features: Tensor,
    sure_weight: float,
    workspace: Workspace,
) -> Thinned:
    marks = 1 / sure_weight
    chances = samples.values[:, s.SAMPLE_WEIGHT] * marks
    phases = (samples.places[:, s.RAY] * 159 & 255) / 256
    kept = ((samples.values[:, s.LIGHT_LEFT] * marks + phases).frac() + chances >= 1).nonzero()[:, 0]
    starts = torch.searchsorted(kept, samples.starts)
    thinned, gains = (
        Samples(samples.places[kept], samples.values[kept], starts, samples.step),
        1 / chances[kept].clamp(max=1),
    )
    thinned.values[:, s.SAMPLE_WEIGHT] *= gains
    return Thinned(thinned, d_log_density[kept] * gains, gradients[kept] * gains[:, None], features[kept])


@with_twin(_reference_thin)
def thin(
    samples: Samples,
    d_log_density: Tensor,
    gradients: Tensor,
    features: Tensor,
    sure_weight: float,
    workspace: Workspace,
) -> Thinned:
    """The kept rows of both tables, whose widths are multiples of four; that of `features` may be 0."""
    backend, take, count = backend_for(samples.values), workspace.take, len(samples)
    places = take("thin_places", *samples.places.shape, dtype=torch.int32)
    values, starts = (
        take("thin_values", *samples.values.shape),
        take("thin_starts", samples.rays + 1, dtype=torch.int64),
    )
    room = Thinned(
        Samples(places, values, starts, samples.step),
        take("thin_d_log_density", count),
        take("thin_gradients", *gradients.shape),
        take("thin_features", *features.shape),
    )
    arguments = pack(
        "ThinArgs",
        workspace.device,
        samples=samples.arguments,
        thinned=room.samples.arguments,
        d_log_density=d_log_density,
        kept_d_log_density=room.d_log_density,
        gradients=gradients,
        features=features,
        kept_gradients=room.gradients,
        kept_features=room.features,
        kept=take("thin_kept", count, dtype=torch.int64) if backend == "cpu" else None,
        counts=cuda.scan_arguments("thin_counts", count + 1, workspace) if backend == "cuda" else None,
        gradient_width=gradients.shape[1],
        feature_width=features.shape[1],
        marks=1 / sure_weight,
    )
    if backend == "cuda":
        launch("thin", "count_kept", arguments, threads=count + 1)
        launch("thin", "pack_kept", arguments, threads=max(count, samples.rays + 1))
        return room
    launch("composite", "thin", arguments)
    kept = slice(int(starts[-1]))
    tables = (table[kept] for table in (room.d_log_density, room.gradients, room.features))
    return Thinned(Samples(places[kept], values[kept], starts, samples.step), *tables)
