"""Finds what carries a 360° camera, such as a tripod, a pole or its operator, by edges that move with it."""

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from recon.data.capture import Shot
from recon.data.parallel import in_parallel
from recon.data.photos import load_photo
from recon.data.sphere import Panorama

ROWS, MARGIN = 96, 2  # of the small copies, whose pixels are about 2° wide
FEWEST, SAMPLED = 5, 24  # panoramas
LEAST_CONTRAST = 2.5  # in 8-bit levels a pixel
STEADY = 0.3  # of an edge's usual contrast, which four photos in five must show
HIGHEST, FOOT = math.radians(5), math.radians(50)  # below the horizon: where it may begin, and must reach
ACROSS, CROSSED = 0.5, 0.25  # the sine of a move across an edge; the share of an outline's moves that do so
CHANCE = 1.15  # over the root of the number of photos: a correlation that unrelated ones seldom reach
SHORTEST = 24  # pixels of an outline, as large as the horizon's. Fewer agree by chance
MOST_COVERED = 0.35  # of the sphere. Beyond that, it is the camera that hardly moved


def without_carrier(shots: list[Shot], notes: list[str]) -> list[Shot]:
    """Panoramas that have a mask of their own are left to it."""
    bare = [shot for shot in shots if isinstance(shot.camera, Panorama) and not shot.mask]
    if len(bare) < FEWEST:
        return shots
    region = _carrier(bare[:: math.ceil(len(bare) / SAMPLED)])
    share = np.average(region.mean(1), weights=np.sin((np.arange(ROWS) + 0.5) * math.pi / ROWS))
    if not 0 < share < MOST_COVERED:
        return shots
    notes.append(
        f"What carries the camera covers {share:.1%} of each panorama, and is not trained on "
        "(scene.mask_meaning: unused keeps it)"
    )
    chosen = set(bare)
    return [replace(shot, carrier=region) if shot in chosen else shot for shot in shots]


def _carrier(shots: list[Shot]) -> np.ndarray:
    """(ROWS, 2 ROWS) bool: all that lies under such an outline. A plain floor has none."""
    camera = Panorama.at(np.eye(4), 2 * ROWS, ROWS)
    photos = np.stack(list(in_parallel(lambda shot: load_photo(shot, camera).pixels[..., :3].numpy(), shots)))
    steady, normals = _steady_edges(photos.astype(np.float32))
    below = ((np.arange(ROWS) + 0.5) / ROWS - 0.5)[:, None] * math.pi
    steady &= below > HIGHEST
    crossed = _crossings(camera, normals, shots)
    # Twice around, so that an outline which spans the seam is whole once.
    labels, count = ndimage.label(np.tile(ndimage.maximum_filter(steady, 3, mode=("nearest", "wrap")), 2))
    labels, numbers = labels * np.tile(steady, 2), np.arange(1, count + 1)
    reaches_down = ndimage.maximum(np.broadcast_to(below, labels.shape), labels, numbers) > FOOT
    is_crossed = ndimage.sum_labels(np.tile(crossed - CROSSED, 2), labels, numbers) > 0
    is_long = ndimage.sum_labels(np.broadcast_to(np.cos(below), labels.shape), labels, numbers) >= SHORTEST
    outline = np.isin(labels, numbers[reaches_down & is_crossed & is_long]).reshape(ROWS, 2, -1).any(1)
    return ndimage.maximum_filter(outline.cumsum(0) > 0, 2 * MARGIN + 1, mode=("nearest", "wrap"))


def _steady_edges(photos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where most of the photos have the same edge, and its unit normal as (x, y)."""
    slopes = np.stack(
        [
            ndimage.gaussian_filter(photos, 0.8, order, mode=("nearest", "wrap"), axes=(1, 2))
            for order in ((0, 1), (1, 0))
        ],
        -1,
    )
    usual = np.median(slopes, 0)
    squares = np.square(usual).sum((-2, -1))
    shown = np.quantile((slopes * usual).sum((-2, -1)), 0.2, axis=0)
    strongest = np.square(usual).sum(-1).argmax(-1)[..., None, None]
    normals = np.take_along_axis(usual, strongest, 2)[:, :, 0]
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-9)
    is_no_chance = _correlation(slopes) > CHANCE / math.sqrt(len(photos))
    return (squares > 3 * LEAST_CONTRAST**2) & (shown > STEADY * squares) & is_no_chance, normals


def _correlation(slopes: np.ndarray) -> np.ndarray:
    """Of one photo's slopes with another's, around each pixel."""
    own, together = (
        ndimage.uniform_filter(squares.sum((-2, -1)), 3, mode=("nearest", "wrap"))
        for squares in (np.square(slopes).sum(0), np.square(slopes.sum(0)))
    )
    return (together - own) / ((len(slopes) - 1) * own).clip(1e-9)


def _crossings(camera: Panorama, normals: np.ndarray, shots: list[Shot]) -> np.ndarray:
    """The share of the camera's moves that go across each edge. A kerb that it follows stays in place too."""
    rays = camera.directions(camera.pixel_centres("cpu")).numpy()
    east = np.cross((0, 1, 0), rays)  # its length is the cosine of the latitude
    width = np.linalg.norm(east, axis=-1, keepdims=True)
    across = normals[..., :1] * east / width**2 + normals[..., 1:] * np.cross(rays, east) / width
    across /= np.linalg.norm(across, axis=-1, keepdims=True).clip(1e-9)
    poses = np.array([shot.camera.world_from_camera for shot in shots])
    moves = np.einsum("nij,ni->nj", poses[:, :3, :3], np.gradient(poses[:, :3, 3], axis=0))
    return (np.abs(across @ moves.T) > ACROSS * np.linalg.norm(moves, axis=1)).mean(-1)
