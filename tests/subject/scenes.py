"""A desk whose every Gaussian is known."""

import numpy as np
import torch

from recon.points.gaussians import SH_0
from tests.export.helpers import asset_of, blobs, ring

DESK = -0.12  # its height
CAMERAS = ring(12, height=0.5, size=96)
PILLAR_TOP, JAR_TOP = (0.0, 0.0, 0.15), (0.27, 0.0, DESK + 0.1)


def tube(top, radius):
    x, y, z = top
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    rings = [(radius, height) for height in np.arange(z, DESK + 0.012, -0.012)]
    rings += [(inner, z) for inner in np.arange(0.005, radius, 0.012)]
    return [(x + r * np.cos(a), y + r * np.sin(a), height) for r, height in rings for a in angles]


def sheet(half_side, height, step):
    side = np.arange(-half_side, half_side + 1e-6, step)
    return [(x, y, height) for x in side for y in side]


PARTS = {  # positions, a size and a colour
    "pillar": (tube(PILLAR_TOP, 0.07), 0.008, [0.9, 0.1, 0.1]),
    "jar": (tube(JAR_TOP, 0.04), 0.008, [0.1, 0.1, 0.9]),
    "desk": (sheet(0.9, DESK, 0.03), 0.02, [0.1, 0.7, 0.1]),
    "mat": (sheet(0.18, DESK + 0.018, 0.012), 0.008, [0.8, 0.8, 0.1]),
    "plate": (sheet(0.18, DESK, 0.012), 0.008, [0.1, 0.8, 0.8]),
    "fog": (sheet(0.2, 0.1, 0.05), 0.04, [1.0, 1.0, 1.0]),
}


def still_life(*names):
    """The asset, and each part's Gaussians as a mask. All but the fog is speckled."""
    field = blobs(*(PARTS[name] for name in names))
    numbers = torch.cat([torch.full((len(PARTS[name][0]),), n) for n, name in enumerate(names)])
    rows = {name: numbers == n for n, name in enumerate(names)}
    generator = torch.Generator().manual_seed(0)
    for name, own in rows.items():
        if name == "fog":
            field.gaussians.opacity_logits[own] = -1.5
        else:
            field.gaussians.sh_dc[own] += (
                (torch.rand(int(own.sum()), 1, generator=generator) - 0.5) / SH_0 / 2
            )
        if name in ("desk", "mat", "plate"):
            field.gaussians.log_scales[own, 2] = -7
    return asset_of(field, CAMERAS), rows


def overlap(first, second):
    return float((first & second).sum() / (first | second).sum())
