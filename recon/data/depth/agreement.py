"""Whether metric depth fits the poses: seen from a nearby camera, a map must give that camera's own map.

Only the poses' baselines have a unit, so the factor on depth at which maps agree best is the error in theirs.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from recon.data.capture import Shot
from recon.data.depth.points import sample, trusted
from recon.data.depth.reading import read_depth
from recon.errors import InputError

ANCHORS = 6  # views that are each compared with two others
SAMPLES = 256
TOLERANCE = 0.04  # of depth
FACTORS = torch.logspace(-5, 5, 301, dtype=torch.float64, device="cpu")
AGREED = 0.3  # the least agreement that is not chance
CONTRADICTED = 0.2  # the most of a map that may lie where another sees empty space


def check_agreement(shots: list[Shot]) -> None:
    """Raises only on evidence. Maps that do not overlap, or that agree at any scale, pass."""
    shots = sorted(shots, key=lambda shot: shot.photo)
    if not (pairs := _pairs(shots)):
        return
    depth_of = cache(lambda index: trusted(read_depth(shots[index % len(shots)])))

    def compare(factors: Tensor, shift: int = 0) -> tuple[Tensor, Tensor]:
        return _compare(shots, pairs, lambda index: depth_of(index + shift), factors)

    one = FACTORS.new_ones(1)
    stated, contradicted = map(float, compare(one))
    file = shots[0].depth
    assert file and file.unit
    where = f"The depth maps in {file.path.parent}"
    by_factor = compare(FACTORS)[0]
    finer = FACTORS[by_factor.argmax()] * torch.linspace(0.92, 1.08, 81).to(FACTORS)
    by_finer = compare(finer)[0]
    best, factor = float(by_finer.max()), float(finer[by_finer.argmax()])
    for shift, which in ((1, "before"), (-1, "after")):
        if compare(one, shift)[0] > max(AGREED, 1.15 * stated, best):
            raise InputError(
                f"{where} belong to other photos: each fits the photo {which} its own. Renumber them."
            )
    if best > max(AGREED, 1.3 * stated, 1.1 * float(by_factor[-1])) and abs(factor - 1) > TOLERANCE:
        raise InputError(
            f"{where} are in another unit: they fit the poses only when multiplied by {factor:.3g}. "
            f"Set scene.depth_unit to about {factor * file.unit:.3g}; {file.unit:g} was used."
        )
    if stated < AGREED and contradicted > CONTRADICTED:
        raise InputError(
            f"{where} contradict each other, and no unit cures that. They belong to other photos, or the "
            "poses are wrong. If a network made them, set scene.depth_kind to `relative` or `inverse`."
        )


def _pairs(shots: list[Shot]) -> list[tuple[int, int]]:
    """Both ways, between a few views and, for each, the nearest and one somewhat farther."""
    poses = np.array([shot.camera.world_from_camera for shot in shots]).reshape(-1, 4, 4)
    pairs = set()
    for anchor in {i * len(shots) // ANCHORS for i in range(ANCHORS) if shots}:
        distances = np.linalg.norm(poses[:, :3, 3] - poses[anchor, :3, 3], axis=1)
        if len(moved := np.flatnonzero(distances)):
            turns = np.linalg.norm(poses[moved, :3, 2] - poses[anchor, :3, 2], axis=1)
            order = moved[np.argsort(distances[moved] / np.median(distances[moved]) + 2 * turns)]
            for other in order[[0, min(len(order) // 6, 20)]].tolist():
                pairs |= {(anchor, other), (other, anchor)}
    return sorted(pairs)


def _compare(
    shots: list[Shot], pairs: list[tuple[int, int]], depth_of: Callable[[int], Tensor], factors: Tensor
) -> tuple[Tensor, Tensor]:
    """For each factor, the shares of the overlap that agree, and that lie in front of the other's surface."""
    errors = []
    for first, second in pairs:
        source, target, other = shots[first].camera, shots[second].camera, depth_of(second)
        pixels, depths = sample(depth_of(first), source, SAMPLES)
        pose = factors.new_tensor(source.world_from_camera)
        offsets = (source.directions(pixels) * depths[:, None]).double() @ pose[:3, :3].T
        target = target.resized(other.shape[1], other.shape[0])
        landed, found = target.project(pose[:3, 3] + factors[:, None, None] * offsets)
        inside = target.contains(landed) & (found > 0)
        columns, rows = (landed * inside[..., None]).long().unbind(-1)
        expected = factors[:, None] * other[rows, columns]
        errors.append(torch.where(inside & (expected > 0), (found / expected).log(), torch.nan))
    error = torch.cat(errors, 1) / TOLERANCE
    overlap = error.isfinite().sum(1) + 0.05 * error.shape[1] + 20  # a sliver of overlap proves nothing
    return (-error.square()).exp().nansum(1) / overlap, (error < -2).sum(1) / overlap
