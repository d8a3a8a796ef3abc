"""Whether metric depth fits the poses: from a nearby camera, a map must give that camera's map and photo.

Only the poses' baselines have a unit, so the factor on depth at which maps agree best is the error in theirs.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from recon.data.camera import Camera
from recon.data.capture import Shot
from recon.data.depth.points import sample, trusted
from recon.data.depth.reading import read_depth
from recon.data.photos import load_photo
from recon.data.scene import Points
from recon.errors import InputError

ANCHORS = 6  # views that are each compared with two others
SAMPLES = 256
TOLERANCE = 0.04  # of depth
FACTORS = torch.logspace(-5, 5, 301, dtype=torch.float64, device="cpu")
AGREED = 0.3  # the least agreement that is not chance
CONTRADICTED = 0.2  # the most of a map that may lie where another sees empty space
DOUBTED = 0.2  # the same, as a share of what agrees. A depth sensor stays under 0.05
AT_EDGES = 0.06  # what true maps may seem to contradict, along outlines
LEAST_OVERLAP = 0.02
FEWEST_POINTS = 100
OTHER_UNIT = 2.5  # the least factor between two units
JUMPS = 8  # pairs of neighbours, with the largest changes in depth, that are tried for another unit
PHOTO_WIDTH = 48  # so small that a sensor's misalignment with its camera does not count
NETWORK = "If a network made them, set scene.depth_kind to `inverse` (near is large) or `relative`."

Pairs = list[tuple[int, int]]


def check_agreement(shots: list[Shot], points: Points | None, is_vouched_for: bool) -> None:
    """Maps that are in doubt pass only if the user has vouched for them, by giving their unit."""
    shots = sorted(shots, key=lambda shot: shot.photo)
    if not (pairs := _pairs(shots)):
        return
    depth_of = cache(lambda index: trusted(read_depth(shots[index % len(shots)])))
    _check_one_unit(shots, depth_of)

    def compare(factors: Tensor, shift: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        return _compare(shots, pairs, lambda index: depth_of(index + shift), factors)

    one = FACTORS.new_ones(1)
    stated, contradicted, overlap = map(float, compare(one))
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
    unscaled = float(by_factor[-1])  # as if the cameras had only turned
    is_proven = stated > max(AGREED, 1.3 * unscaled)
    if not is_proven:
        inverted = _compare(shots, pairs, lambda index: _inverse(depth_of(index)), FACTORS)[0].max()
        if inverted > max(AGREED, 1.15 * best):
            raise InputError(
                f"{where} hold disparity: they fit the poses only when large values are taken for near. "
                "Set scene.depth_kind to `inverse`."
            )
    if best > max(AGREED, 1.3 * stated, 1.1 * unscaled) and abs(factor - 1) > TOLERANCE:
        raise InputError(
            f"{where} are in another unit: they fit the poses only when multiplied by {factor:.3g}. "
            f"Set scene.depth_unit to about {factor * file.unit:.3g}; {file.unit:g} was used."
        )
    if is_proven:
        return
    if stated < AGREED and contradicted > CONTRADICTED:
        raise InputError(
            f"{where} contradict each other, and no unit cures that. They belong to other photos, or the "
            f"poses are wrong. {NETWORK}"
        )
    if is_vouched_for:
        return
    is_doubted = contradicted > max(DOUBTED * stated, AT_EDGES) or overlap < LEAST_OVERLAP
    if is_doubted or _points_object(shots, pairs, depth_of, points) or _photos_object(shots, pairs, depth_of):
        raise InputError(
            f"{where} are not borne out by the scene, where 1 stands for {file.unit:g}. {NETWORK} "
            "If they are metric, give their scene.depth_unit."
        )


def _check_one_unit(shots: list[Shot], depth_of: Callable[[int], Tensor]) -> None:
    """Where the unit changes, depth jumps between neighbours, by name or place, and a factor undoes that."""
    levels = np.log([np.prod(shot.depth_range or np.nan) for shot in shots]) / 2
    known = np.flatnonzero(np.isfinite(levels))
    if len(known) < 2:
        return
    order = known[levels[known].argsort()]
    lower, upper = np.split(order, [np.diff(levels[order]).argmax() + 1])
    positions = np.array([shot.camera.position for shot in shots])
    distances, nearest = KDTree(positions[lower]).query(positions[upper])
    neighbours = [(lower[nearest[distances.argmin()]], upper[distances.argmin()]), *pairwise(known)]
    jumps = {(int(a), int(b)): abs(levels[a] - levels[b]) for a, b in neighbours}
    for pair in sorted(jumps, key=jumps.__getitem__, reverse=True)[:JUMPS]:
        if jumps[pair] < np.log(OTHER_UNIT):
            return
        for odd, other in (pair, pair[::-1]):
            by_factor = _compare(shots, [(odd, other)], depth_of, FACTORS, both=False)[0]
            factor = float(FACTORS[by_factor.argmax()])
            is_far_off = not 1 / OTHER_UNIT < factor < OTHER_UNIT
            if is_far_off and by_factor.max() > max(AGREED, 3 * float(by_factor[len(FACTORS) // 2])):
                first, second = (shots[index].depth for index in (odd, other))
                assert first and second
                raise InputError(
                    f"The depth maps are in mixed units: {first.path} fits {second.path.name} only when "
                    f"multiplied by about {factor:.2g}. Export them all in one unit. {NETWORK}"
                )


def _pairs(shots: list[Shot]) -> Pairs:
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
    shots: list[Shot], pairs: Pairs, depth_of: Callable[[int], Tensor], factors: Tensor, both: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """For each factor, the shares of the overlap that agree and that lie in front of the other's surface,
    and the overlap's own share. The factor applies to `both` maps of a pair, or only to the first."""
    errors = []
    for first, second in pairs:
        pixels, depths = sample(depth_of(first), shots[first].camera, SAMPLES)
        places = _places(shots[first].camera, pixels, depths, factors)
        expected, found, inside = _seen(places, shots[second].camera, depth_of(second))
        expected = factors[:, None] * expected if both else expected
        errors.append(torch.where(inside & (expected > 0), (found / expected).log(), torch.nan))
    error = torch.cat(errors, 1) / TOLERANCE
    overlap = error.isfinite().sum(1)
    count = overlap + 0.05 * error.shape[1] + 20  # a sliver of overlap proves nothing
    return (-error.square()).exp().nansum(1) / count, (error < -2).sum(1) / count, overlap / error.shape[1]


def _points_object(
    shots: list[Shot], pairs: Pairs, depth_of: Callable[[int], Tensor], points: Points | None
) -> bool:
    """Whether most of the points that the views observe lie off their maps."""
    errors = [FACTORS[:0]]
    for index in {first for first, _ in pairs}:
        if points and (observed := shots[index].observed) is not None:
            places = points.positions[torch.tensor(observed)]
            expected, found, inside = _seen(places, shots[index].camera, depth_of(index))
            errors.append((found / expected)[inside & (expected > 0)].log().abs())
    error = torch.cat(errors)
    return len(error) >= FEWEST_POINTS and bool(error.median() > 3 * TOLERANCE)


def _photos_object(shots: list[Shot], pairs: Pairs, depth_of: Callable[[int], Tensor]) -> bool:
    """Whether the photos fit another unit, or disparity, much better. Maps of level ground agree at any."""
    photo_of = cache(lambda index: _small_photo(shots[index]))
    by_factor = _photo_agreement(shots, pairs, depth_of, photo_of)
    inverted = _photo_agreement(shots, pairs, lambda index: _inverse(depth_of(index)), photo_of)
    stated = float(by_factor[FACTORS.log().abs() < 0.1].max())
    best = float(by_factor.maximum(inverted).max())
    return best > max(0.5, stated + 0.1) and 1 - stated > 2 * (1 - best)


def _photo_agreement(
    shots: list[Shot],
    pairs: Pairs,
    depth_of: Callable[[int], Tensor],
    photo_of: Callable[[int], Tensor],
) -> Tensor:
    """For each factor, the correlation of the colours that two photos show where a map puts its pixels."""
    products, squares, overlap = FACTORS.new_zeros(3, len(FACTORS))
    for first, second in pairs:
        camera = shots[first].camera
        pixels, depths = sample(depth_of(first), camera, SAMPLES)
        own = _seen(_places(camera, pixels, depths, FACTORS.new_ones(1)), camera, photo_of(first))[0]
        other, _, inside = _seen(
            _places(camera, pixels, depths, FACTORS), shots[second].camera, photo_of(second)
        )
        weights = inside[..., None].float()
        own, other = (
            weights * (colors - (weights * colors).sum(1, True) / weights.sum(1, True).clamp(min=1))
            for colors in (own, other)
        )
        products += (own * other).sum((1, 2))
        squares += own.norm(dim=(1, 2)) * other.norm(dim=(1, 2))
        overlap += inside.sum(1) / (SAMPLES * len(pairs))
    return (overlap > 0.1) * products / (squares + overlap * SAMPLES * len(pairs) + 1)  # plain ones give 0


def _places(camera: Camera, pixels: Tensor, depths: Tensor, factors: Tensor) -> Tensor:
    """(factors, pixels, 3) in the world."""
    pose = factors.new_tensor(camera.world_from_camera)
    offsets = (camera.directions(pixels) * depths[:, None]).double() @ pose[:3, :3].T
    return pose[:3, 3] + factors[:, None, None] * offsets


def _seen(places: Tensor, camera: Camera, plane: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What the camera's (h, w, ...) plane holds at each place, its depth, and whether it is in view."""
    camera = camera.resized(plane.shape[1], plane.shape[0])
    landed, depths = camera.project(places)
    inside = camera.contains(landed) & (depths > 0)
    columns, rows = (landed * inside[..., None]).long().unbind(-1)
    return plane[rows, columns], depths, inside


def _inverse(values: Tensor) -> Tensor:
    return torch.where(values > 0, 1 / values, 0)


def _small_photo(shot: Shot) -> Tensor:
    """(h, w, 3) from 0 to 255."""
    height = max(1, round(PHOTO_WIDTH * shot.camera.height / shot.camera.width))
    return 255 * load_photo(shot, shot.camera.resized(PHOTO_WIDTH, height)).composite((0, 0, 0))
