"""Tests a model on the matches themselves. Its reprojection error covers only those that it has kept."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pycolmap
from pycolmap import CorrespondenceGraph, Image, Reconstruction
from scipy.optimize import minimize_scalar
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from recon.sfm.graph import camera_of, side_of
from recon.sfm.matching import unit

FEWEST_POINTS = 12
SAMPLED_MATCHES = 40
EPIPOLAR_ERROR = 0.004  # of the photo's long side
AGREEING = 0.5  # the share of matches that must fit
FIRM_POINTS = 50  # of three photos or more, in a typical photo
FOCALS = 0.4, 2.5  # in long sides
NO_PARALLAX = 3  # reprojection errors
FALSE_PAIRS = 0.15  # the share that chance or repeated texture may give


def agreements(model: Reconstruction, matches: CorrespondenceGraph) -> np.ndarray:
    """For each matched pair of placed photos: both ids, its matches, and the share that fit the poses."""
    rows = []
    for first, second, count, (here, there) in _pairs(model, matches):
        motion = second.cam_from_world() * first.cam_from_world().inverse()
        essential = pycolmap.essential_matrix_from_pose(motion)
        ones, others = camera_of(first).cam_ray_from_img(here), camera_of(second).cam_ray_from_img(there)
        normals = ones @ essential.T, others @ essential  # of the epipolar planes
        errors = (others * normals[0]).sum(1) ** 2 / np.square(normals).sum((0, 2)).clip(1e-30)  # Sampson's
        limit = camera_of(first).cam_from_img_threshold(EPIPOLAR_ERROR * _side(first))
        rows.append((first.image_id, second.image_id, count, np.mean(errors < limit**2)))
    return np.array(rows).reshape(-1, 4)


def contradicting(model: Reconstruction, matches: CorrespondenceGraph) -> float:
    """The share of the matches between placed photos that do not fit their poses."""
    rows = agreements(model, matches)
    return float(1 - np.average(rows[:, 3], weights=rows[:, 2]))


def unsupported(model: Reconstruction, matches: CorrespondenceGraph) -> list[int]:
    """Photos that see too few points, that most of their matches contradict, or that those cut off."""
    ids, rows = np.array(sorted(model.reg_image_ids()), int), agreements(model, matches)
    if not len(ids):
        return []
    ends, counts, shares = np.searchsorted(ids, rows[:, :2]), rows[:, 2], rows[:, 3]
    balance = np.bincount(ends.ravel(), (counts * (shares - AGREEING)).repeat(2), len(ids))
    is_sound = (balance > 0) & [model.image(key).num_points3D >= FEWEST_POINTS for key in ids]
    links = ends[(shares > AGREEING) & is_sound[ends].all(1)]
    parts = connected_components(coo_array((np.ones(len(links)), links.T), (len(ids),) * 2), False)[1]
    return ids[~is_sound | (parts != np.bincount(parts).argmax())].tolist()


def turn_alike(model: Reconstruction, other: Reconstruction, degrees: float = 3) -> bool:
    """Whether the cameras in both turn the same way, unlike those posed by a turntable and by its room."""
    shared = set(model.reg_image_ids()) & set(other.reg_image_ids())
    if len(shared) < 3:
        return False
    first, second = (
        Rotation.from_quat([one.image(key).cam_from_world().rotation.quat for key in shared])
        for one in (model, other)
    )
    between = first.inv() * second
    return bool(np.median((between * between.mean().inv()).magnitude()) < np.radians(degrees))


def is_flimsy(model: Reconstruction) -> bool:
    """Two photos can explain nearly any few matches. It takes a third to tell."""
    lengths = np.array([point.track.length() for point in model.points3D.values()])
    return bool(lengths[lengths > 2].sum() < FIRM_POINTS * model.num_reg_images())


def only_turns(model: Reconstruction, matches: CorrespondenceGraph) -> bool:
    """Whether turning alone explains the matches. A wrong focal length then passes for parallax."""
    limit = NO_PARALLAX * model.compute_mean_reprojection_error()

    def miss(images: tuple[Image, Image], points: list[np.ndarray], focal: float) -> float:
        rays = []
        for image, pixels in zip(images, points, strict=True):
            if camera_of(image).is_spherical():
                rays.append(camera_of(image).cam_ray_from_img(pixels))
                continue
            middle = np.array([camera_of(image).width, camera_of(image).height]) / 2
            offsets = (pixels - middle) / _side(image)
            rays.append(unit(np.column_stack([offsets, np.full(len(pixels), focal)])))
        misses = np.ones(len(rays[0]))
        for _ in range(3):  # false matches count for less each time
            turn = Rotation.align_vectors(*rays, 1 / (misses**2 + np.median(misses) ** 2 + 1e-12))[0]
            misses = np.linalg.norm(rays[0] - turn.apply(rays[1]), axis=1)
        return (1 / np.pi if camera_of(images[0]).is_spherical() else focal) * float(np.median(misses))

    def turns(images: tuple[Image, Image], points: list[np.ndarray]) -> bool:
        least = minimize_scalar(partial(miss, images, points), bounds=FOCALS, options={"xatol": 0.002}).fun
        return bool(least < limit / _side(images[0]))

    moves = (not turns((first, second), points) for first, second, _, points in _pairs(model, matches))
    allowed = int(FALSE_PAIRS * len(_placed_pairs(model, matches)))
    return len(list(islice(filter(None, moves), allowed + 1))) <= allowed


def _pairs(
    model: Reconstruction, matches: CorrespondenceGraph
) -> Iterator[tuple[Image, Image, int, list[np.ndarray]]]:
    """Each matched pair of placed photos, with its number of matches and the pixels of some of them."""
    for pair in _placed_pairs(model, matches):
        found = matches.extract_matches_between_images(*pair)
        first, second = images = [model.image(key) for key in pair]
        sample = found[:: len(found) // SAMPLED_MATCHES + 1].T.tolist()
        points = [
            np.array([image.point2D(i).xy for i in rows]) for image, rows in zip(images, sample, strict=True)
        ]
        yield first, second, len(found), points


def _placed_pairs(model: Reconstruction, matches: CorrespondenceGraph) -> list[tuple[int, int]]:
    pairs = map(pycolmap.pair_id_to_image_pair, matches.image_pairs())
    return sorted(filter(set(model.reg_image_ids()).issuperset, pairs))


def _side(image: Image) -> int:
    return side_of(camera_of(image))
