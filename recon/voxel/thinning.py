"""Picks the samples whose colours are worth a gradient.

Most samples add little to their ray, yet each would cost as much in the backward pass and the optimizer. So
one lighter than `sure_weight` is kept with a chance of weight / sure_weight, and its gradient is divided by
that chance. Marks are spaced evenly along each ray's light, and a sample is kept if it absorbs one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon import cpu
from recon.kernels import backend_for
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.samples import Samples


@dataclass(frozen=True)
class Thinned:
    samples: Samples
    kept: Tensor  # (K,) int64: their numbers among all samples
    gains: Tensor  # (K, 1): one over the chance

    def gradient(self, of_all: Tensor) -> Tensor:
        return of_all.index_select(0, self.kept).mul_(self.gains)


def thin(samples: Samples, sure_weight: float, workspace: Workspace) -> Thinned:
    if backend_for(samples.values) != "cpu":
        return _reference_thin(samples, 1 / sure_weight)
    room = Samples(
        workspace.take("thin_places", *samples.places.shape, dtype=torch.int32),
        workspace.take("thin_values", *samples.values.shape),
        workspace.take("thin_starts", samples.rays + 1, dtype=torch.int64),
        samples.step,
    )
    kept = workspace.take("thin_kept", len(samples), dtype=torch.int64)
    gains = workspace.take("thin_gains", len(samples), 1)
    members = {"samples": samples.arguments, "thinned": room.arguments, "kept": kept, "gains": gains}
    cpu.run("composite", "thin", pack("ThinArgs", kept.device, **members, marks=1 / sure_weight))
    count = int(room.starts[-1])
    return Thinned(
        Samples(room.places[:count], room.values[:count], room.starts, room.step), kept[:count], gains[:count]
    )


def _reference_thin(samples: Samples, marks: float) -> Thinned:
    chances = samples.values[:, s.SAMPLE_WEIGHT] * marks
    phases = (samples.places[:, s.RAY] * 159 & 255) / 256
    kept = ((samples.values[:, s.LIGHT_LEFT] * marks + phases).frac() + chances >= 1).nonzero()[:, 0]
    starts = torch.searchsorted(kept, samples.starts)
    thinned = Samples(samples.places[kept], samples.values[kept], starts, samples.step)
    return Thinned(thinned, kept, 1 / chances[kept, None].clamp(max=1))
