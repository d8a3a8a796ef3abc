"""Cuts a mesh into flat charts, and packs them into one texture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recon.export.meshing import Mesh
from recon.extras import import_extra

PART = 1000  # faces that are charted together; xatlas's time grows much faster than their number
FILLED = 0.5  # about this share of a texture lies within its charts
PADDING = 1  # texels around a chart


@dataclass(frozen=True)
class Atlas:
    sources: np.ndarray  # (M,): the mesh's point behind each of its own; one on a seam has several
    faces: np.ndarray  # (F, 3)
    uv: np.ndarray  # (M, 2) in [0, 1], from the top left
    width: int
    height: int
    texel: float  # its side on the mesh


def unwrapped(mesh: Mesh, texel: float, longest_side: int) -> Atlas:
    """Texels are as small as `texel`, if the texture then has no side longer than `longest_side`."""
    xatlas = import_extra("xatlas", "mesh")
    area = np.linalg.norm(mesh.face_normals(), axis=1).sum()
    texel = max(texel, math.sqrt(area / FILLED) / longest_side)
    atlas, used = xatlas.Atlas(), []
    for rows in _parts(mesh.points[mesh.faces].mean(1), np.arange(len(mesh.faces))):
        points, corners = np.unique(mesh.faces[rows], return_inverse=True)
        atlas.add_mesh(mesh.points[points] / texel, corners.reshape(-1, 3))  # its tolerances are absolute
        used.append(points)
    packing = xatlas.PackOptions()
    packing.texels_per_unit, packing.padding = 1, PADDING
    atlas.generate(pack_options=packing)
    sources, faces, uv, count = [], [], [], 0
    for number, points in enumerate(used):
        originals, corners, places = atlas[number]
        sources.append(points[originals])
        faces.append(corners.astype(int) + count)
        uv.append(places)
        count += len(places)
    shrink = min(1, longest_side / max(atlas.width, atlas.height))
    width, height = (max(1, round(shrink * side)) for side in (atlas.width, atlas.height))
    return Atlas(
        np.concatenate(sources), np.concatenate(faces), np.concatenate(uv), width, height, texel / shrink
    )


def _parts(centres: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halves the faces across their longest extent until each part is small."""
    if len(rows) <= PART:
        yield rows
        return
    along = centres[rows, np.ptp(centres[rows], axis=0).argmax()]
    for half in np.array_split(rows[along.argsort()], 2):
        yield from _parts(centres, half)
