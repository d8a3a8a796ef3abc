"""Fewer and larger Gaussians that look the same from afar."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from recon.export.importance import Importance
from recon.points import Gaussians
from recon.points.gaussians import rotation_matrices

BISECTIONS = 10
KEPT = 0.4  # of the result are the most needed Gaussians, as they were
MOST_OPACITY, MOST_GROWTH = 0.99, 2.0  # the second is of an area


def merged(gaussians: Gaussians, importance: Importance, most: int) -> tuple[Gaussians, Importance]:
    """At most so many, on the CPU. Each has the mean and the covariance of those that it replaces."""
    groups = _groups(gaussians, importance.most_needed(int(KEPT * most)).numpy(), most)
    sizes = torch.bincount(groups)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(len(sizes), *values.shape[1:]).index_add_(0, groups, values)

    scales = gaussians.log_scales.double().exp()
    masses = gaussians.opacity_logits[:, 0].double().sigmoid() * _areas(scales) + 1e-300
    shares = masses / total(masses)[groups]

    def mean(values: Tensor) -> Tensor:
        return total(values * shares.to(values).view(-1, *[1] * (values.ndim - 1)))

    means = mean(gaussians.means.double())
    axes = rotation_matrices(gaussians.quaternions.double()) * scales[:, None]
    offsets = gaussians.means - means[groups]
    variances, turns = torch.linalg.eigh(mean(axes @ axes.mT + offsets[:, :, None] * offsets[:, None]))
    scales = variances.maximum(1e-12 * variances[:, 2:]).clamp_min(1e-60).sqrt()
    xyzw = Rotation.from_matrix((turns * turns.det()[:, None, None]).numpy()).as_quat()
    # Where opacity cannot make up for its parts, a Gaussian widens, or gaps would open in a solid surface.
    scales[:, 1:] *= (total(masses) / _areas(scales)).clamp(1, MOST_GROWTH).sqrt()[:, None]
    opacities = (total(masses) / _areas(scales)).clamp(1e-6, MOST_OPACITY)
    shapes = means, scales.log(), torch.from_numpy(xyzw).roll(1, 1), opacities.logit()[:, None]
    colors = mean(gaussians.sh_dc), mean(gaussians.sh_rest)
    return (
        Gaussians(*(tensor.float() for tensor in (*shapes, *colors)), antialiased=gaussians.antialiased),
        Importance(total(importance.weights), total(importance.effects), mean(importance.harmonics)),
    )


def _areas(scales: Tensor) -> Tensor:
    """Of their outlines, up to a factor, as a mean over directions."""
    return (scales * scales.roll(1, 1)).norm(dim=1)


def _groups(gaussians: Gaussians, kept: np.ndarray, most: int) -> Tensor:
    """(N,): numbers up to `most`, from the finest grid that has no more cells in use.

    A Gaussian that is larger than a cell goes by a grid as coarse as it is large, and meets only its like.
    """
    places = gaussians.means.double().numpy()
    places, sizes = places - places.min(0), gaussians.log_scales.amax(1).double().numpy() / math.log(2)

    def cells(octave: float) -> np.ndarray:
        coarser = np.ceil(sizes - octave).clip(0)
        numbers = np.column_stack([places / np.exp2(octave + coarser)[:, None], coarser]).astype(np.int64)
        keys = numbers @ (1 << np.array([0, 19, 38, 57]))
        keys[kept] = -1 - kept
        return keys

    coarse = max(math.log2(places.max() + 1e-30), sizes.max()) + 0.01  # at which all are in one cell
    fine = coarse - 19
    for _ in range(BISECTIONS):
        middle = (coarse + fine) / 2
        is_few = np.count_nonzero(np.diff(np.sort(cells(middle)))) < most
        coarse, fine = (middle, fine) if is_few else (coarse, middle)
    return torch.from_numpy(np.unique(cells(coarse), return_inverse=True)[1])
