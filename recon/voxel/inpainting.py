"""Fills the gaps in a render with the colours around them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

REACH = 1 / 16  # of the picture's longer side
GAIN = 2.0  # how much more opaque each coarser level is


def inpainted(color: Tensor, alpha: Tensor, background: Tensor) -> Tensor:
    """(H, W, 3): what to show behind a render, whose `color` is premultiplied by `alpha`.

    This is push-pull interpolation: ever coarser copies of the render, each laid over the next, and the
    last over the background.
    """
    levels = [torch.cat([color, alpha[..., None]], 2).permute(2, 0, 1)[None]]
    for _ in range(round(math.log2(REACH * max(alpha.shape)))):
        coarser = GAIN * avg_pool2d(levels[-1], 2, ceil_mode=True)
        levels.append(coarser / coarser[:, 3:].clamp(min=1))
    behind = background.view(1, 3, 1, 1)
    for level in reversed(levels[1:]):
        behind = level[:, :3] + (1 - level[:, 3:]) * interpolate(behind, level.shape[2:], mode="bilinear")
    return interpolate(behind, alpha.shape, mode="bilinear")[0].permute(1, 2, 0)
