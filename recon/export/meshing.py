"""Triangle meshes: from a signed distance, without their stray pieces, and with fewer faces."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from recon.errors import InputError
from recon.extras import import_extra

SMALLEST_PIECE = 0.002  # of the largest piece of a mesh; smaller ones are floaters
LEAST_DISTANCE = 1e-3  # keeps a vertex off the ends of its voxel's edge, so that the edge identifies it
PARTING = 0.05  # of the way to the middle of a point's faces


@dataclass(frozen=True)
class Mesh:
    points: np.ndarray  # (N, 3)
    faces: np.ndarray  # (F, 3), anticlockwise seen from outside

    def face_normals(self) -> np.ndarray:
        """(F, 3), each as long as its face's area."""
        a, b, c = self.points[self.faces.T]
        return np.cross(b - a, c - a) / 2

    def normals(self) -> np.ndarray:
        """(N, 3): the mean of the faces around each point."""
        sums = [np.bincount(self.faces.ravel(), x.repeat(3), len(self.points)) for x in self.face_normals().T]
        return unit_rows(np.stack(sums, 1))

    def face_size(self) -> float:
        return float(np.sqrt(np.linalg.norm(self.face_normals(), axis=1).mean()))

    def only(self, kept: np.ndarray) -> "Mesh":
        """Those faces, and the points that they use."""
        used, corners = np.unique(self.faces[kept], return_inverse=True)
        return Mesh(self.points[used], corners.reshape(-1, 3))

    def pieces(self) -> np.ndarray:
        """(F,): a number for each connected part."""
        edges, count = (self.faces[:, :2].ravel(), self.faces[:, 1:].ravel()), len(self.points)
        graph = coo_array((np.ones(len(edges[0]), bool), edges), (count, count))
        return connected_components(graph, directed=False)[1][self.faces[:, 0]]


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row with no direction gets z."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > 1e-30, vectors / lengths.clip(1e-30), [0, 0, 1])


def zero_crossing(blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Mesh:
    """Marching cubes over blocks that share their outer layers, each with its origin.

    Distances are from -1 inside to 1 outside. The mesh is in voxels, and open where they are NaN.
    """
    marching_cubes = import_extra("skimage.measure", "mesh").marching_cubes
    points, faces, count = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    for origin, distances in blocks:
        filled = np.nan_to_num(distances, nan=1)
        filled[np.abs(filled) < LEAST_DISTANCE] = LEAST_DISTANCE
        if not filled.min() < 0 < filled.max():
            continue
        places, corners, _, _ = marching_cubes(filled, 0)
        ends = [distances[tuple(end(places).astype(int).T)] for end in (np.floor, np.ceil)]
        points.append(origin + places.astype(np.float64))
        faces.append(count + corners[np.isfinite(ends[0] + ends[1])[corners].all(1)])
        count += len(places)
    places = np.concatenate(points)
    edges = (np.floor(places) + np.ceil(places)).astype(np.int64)
    edges -= edges.min(0, initial=0)
    keys = np.ravel_multi_index(tuple(edges.T), edges.max(0, initial=0) + 1)
    _, first, welded = np.unique(keys, return_index=True, return_inverse=True)
    return Mesh(places[first], welded[np.concatenate(faces)])


def without_floaters(mesh: Mesh) -> Mesh:
    pieces = mesh.pieces()
    sizes = np.bincount(pieces, minlength=1)
    return mesh.only(sizes[pieces] >= SMALLEST_PIECE * sizes.max())


def without_cavities(mesh: Mesh) -> Mesh:
    """Of a closed mesh, the pieces that hold a volume, and not the walls of hollows within them."""
    pieces = mesh.pieces()
    return mesh.only(_volumes(mesh, pieces)[pieces] > 0)


def largest_piece(mesh: Mesh) -> tuple[Mesh, float]:
    """Of a closed mesh, with the share of the volume that is left out."""
    volumes = _volumes(mesh, pieces := mesh.pieces())
    return mesh.only(pieces == volumes.argmax()), 1 - volumes.max() / volumes.sum()


def _volumes(mesh: Mesh, pieces: np.ndarray) -> np.ndarray:
    return np.bincount(pieces, (mesh.points[mesh.faces[:, 0]] * mesh.face_normals()).sum(1)) / 3


def smoothed(mesh: Mesh, movable: np.ndarray, rounds: int) -> Mesh:
    """Each round takes the `movable` (N,) points of a closed mesh to the mean of their neighbours."""
    edges, points = (mesh.faces.ravel(), np.roll(mesh.faces, 1, 1).ravel()), mesh.points.copy()
    around = coo_array((np.ones(len(edges[0])), edges), (len(points),) * 2).tocsr()[np.flatnonzero(movable)]
    counts = around.sum(1)[:, None]
    for _ in range(rounds):
        points[movable] = around @ points / counts
    return Mesh(points, mesh.faces)


def simplified(mesh: Mesh, most_faces: int) -> Mesh:
    """By collapsing the edges that change it least (Garland and Heckbert). Thin parts may be pinched."""
    if len(mesh.faces) <= most_faces:
        return mesh
    simplify = import_extra("fast_simplification", "mesh").simplify
    size = mesh.face_size()  # its thresholds are absolute
    points, faces = simplify(mesh.points / size, mesh.faces, target_count=most_faces)
    return Mesh(size * points, faces)


def simplified_solid(mesh: Mesh, most_faces: int) -> Mesh:
    """Of a closed mesh, which keeps two faces at every edge."""
    if len(mesh.faces) <= most_faces:
        return mesh
    manifold = import_extra("manifold3d", "mesh")
    solid = manifold.Manifold(manifold.Mesh(mesh.points.astype(np.float32), mesh.faces.astype(np.uint32)))
    tolerance, largest = mesh.face_size() / 10, np.ptp(mesh.points, axis=0).max() / 4
    while solid.num_tri() > most_faces and tolerance < largest:
        solid = solid.simplify(tolerance)
        tolerance *= np.clip(solid.num_tri() / most_faces, 1.1, 2)
    if not 0 < solid.num_tri() <= most_faces:
        raise InputError(f"{most_faces:,} faces are too few to close this mesh. Raise --faces or --max-mb.")
    result = solid.to_mesh()
    return unpinched(Mesh(np.array(result.vert_properties), np.array(result.tri_verts, int)))


def unpinched(mesh: Mesh) -> Mesh:
    """Draws points that coincide towards their own faces. A reader of STL would join them."""
    _, places, sharers = np.unique(mesh.points, axis=0, return_inverse=True, return_counts=True)
    points = mesh.points.copy()
    for point in np.flatnonzero(sharers[places.ravel()] > 1):
        around = mesh.points[mesh.faces[(mesh.faces == point).any(1)]]
        points[point] += PARTING * (around.mean((0, 1)) - points[point])
    return Mesh(points, mesh.faces)
