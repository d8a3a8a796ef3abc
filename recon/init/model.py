"""The points that come with a scene, from its model or its depth maps, and how far to trust each."""

import math

import torch
from torch import Tensor

from recon.data.scene import Points

DENSE_FROM = 100_000  # points
TRUSTED_SHARE = 0.25  # of a dense cloud with confidences
TRUST_EXPONENT = 4.0


def confidence_of(points: Points) -> Tensor:
    """(N,): a logit that is 0 for a typical point, and rises with a longer track and a smaller error."""
    if points.confidence is not None:
        return points.confidence.float()
    confidence = torch.zeros(len(points.positions))
    if points.track_length is not None:
        length = points.track_length.float().clamp(min=1)
        confidence += 2 * (length / length.median()).log()
    if points.error is not None:
        error = points.error.float().clamp(min=0) + 0.1
        confidence -= (error / error.median()).log()
    return confidence


def joined(*parts: Points) -> Points:
    colors = [torch.full((len(part), 3), 0.5) if part.colors is None else part.colors for part in parts]
    confidence = torch.cat([confidence_of(part) for part in parts])
    return Points(torch.cat([part.positions for part in parts]), torch.cat(colors), confidence=confidence)


def trusted(points: Points, generator: torch.Generator) -> Points:
    """Part of a dense cloud, drawn by the rank of its stated confidence.

    Its strays have the most room around them, so `initial_gaussians` would keep them first.
    """
    if points.confidence is None:
        return points
    ranks = torch.searchsorted(points.confidence.sort().values, points.confidence.contiguous(), right=True)
    draws = torch.empty(len(points)).exponential_(generator=generator)
    order = (draws / (ranks / len(points)) ** TRUST_EXPONENT).argsort(stable=True)
    return points.select(order[: math.ceil(TRUSTED_SHARE * len(points))])
