"""Continues a surface where no camera saw it, by screened Poisson reconstruction (Kazhdan and Hoppe)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

COARSER = 2  # than the grid that is asked for
BLUR = 0.6  # cells
SCREENING = 0.1  # how firmly the function is held to 0 on the faces
ROUNDS = 40


@dataclass(frozen=True)
class Solid:
    distances: np.ndarray  # on a grid, from -1 inside to 1 outside
    unseen: np.ndarray  # likewise, bool: behind the surface that the cameras saw
    origin: np.ndarray
    cell: float
    floor: int  # the lowest layer that has an inside


def crossings(
    inside: np.ndarray, distance: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Where the distance changes sign next to the cells (N, 3) that are inside, and the steps out there."""
    here, places, steps = distance(inside), [], []
    for step in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]):
        there = distance(inside + step)
        crosses = there >= 0
        places.append(inside[crosses] + np.outer(here[crosses] / (here - there)[crosses], step))
        steps.append(np.broadcast_to(step, places[-1].shape))
    return np.concatenate(places), np.concatenate(steps)


def smoothest_solid(centres: np.ndarray, normals: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """On a grid, from -1 inside to 1 outside. The faces are in its cells; a normal is as long as an area.

    It is the function of least gradient that rises by 2 across the faces and is 0 on them. That joins the
    open ends by a smooth cap, and makes an arc a circle. It meets the grid's floor squarely.
    """
    room = max(shape) // (2 * COARSER) * np.array([1, 1, 0])  # the walls act as mirrors, so they stand back
    wider = np.array(shape) // COARSER + 1 + room + room[0]
    sides = tuple(fft.next_fast_len(int(side), real=True) for side in wider)
    solid = _solved(centres / COARSER + room, normals / COARSER**2, sides)
    return ndimage.affine_transform(solid, np.full(3, 1 / COARSER), room, shape, order=1).clip(-1, 1)


def _solved(centres: np.ndarray, normals: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    def gathered(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
        cells = np.ravel_multi_index(tuple(places.round().astype(int).T), shape, "clip")
        sums = np.bincount(cells, weights, math.prod(shape)).reshape(shape).astype(np.float32)
        return ndimage.gaussian_filter(sums, BLUR)

    holds = SCREENING * gathered(centres, np.linalg.norm(normals, axis=1))
    target = np.zeros(shape, np.float32)
    for step, areas in zip(np.eye(3) / 2, normals.T, strict=True):
        target += 2 * (gathered(centres + step, areas) - gathered(centres - step, areas))

    # The cosine transform inverts the Laplacian, which leaves only the unevenness of `holds` to iterate on.
    waves = np.ix_(*(2 - 2 * np.cos(np.pi * np.arange(side) / side) for side in shape))
    spectrum = (waves[0] + waves[1] + waves[2] + holds.mean()).astype(np.float32)

    def applied(values: np.ndarray) -> np.ndarray:
        return holds.ravel() * values - ndimage.laplace(values.reshape(shape)).ravel()

    def undone(values: np.ndarray) -> np.ndarray:
        return fft.idctn(fft.dctn(values.reshape(shape)) / spectrum).ravel()

    system, guess = (LinearOperator((holds.size,) * 2, each, dtype=np.float32) for each in (applied, undone))
    return cg(system, target.ravel(), rtol=1e-3, maxiter=ROUNDS, M=guess)[0].reshape(shape)
