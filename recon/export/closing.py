"""Continues a surface where no camera saw it, by screened Poisson reconstruction (Kazhdan and Hoppe)."""

import math

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from recon.export.meshing import Mesh

COARSER = 2  # than the grid that is asked for
BLUR = 0.6  # cells
SCREENING = 0.1  # how firmly the function is held to 0 on the mesh
ROUNDS = 40


def smoothest_solid(seen: Mesh, shape: tuple[int, ...]) -> np.ndarray:
    """On a grid, from -1 inside to 1 outside. `seen` is in its cells.

    It is the function of least gradient that rises by 2 across the mesh and is 0 on it. That joins the open
    ends by a smooth cap, and makes an arc a circle. It meets the grid's floor squarely.
    """
    room = max(shape) // (2 * COARSER) * np.array([1, 1, 0])  # the walls act as mirrors, so they stand back
    wider = np.array(shape) // COARSER + 1 + room + room[0]
    sides = tuple(fft.next_fast_len(int(side), real=True) for side in wider)
    solid = _solved(Mesh(seen.points / COARSER + room, seen.faces), sides)
    return ndimage.affine_transform(solid, np.full(3, 1 / COARSER), room, shape, order=1).clip(-1, 1)


def _solved(seen: Mesh, shape: tuple[int, ...]) -> np.ndarray:
    normals, centres = seen.face_normals(), seen.points[seen.faces].mean(1)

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
