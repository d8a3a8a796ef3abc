"""The surface of any field: depth renders fused into a truncated signed distance (Curless and Levoy)."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from recon.data.camera import Camera
from recon.errors import InputError
from recon.export.depth_views import DepthView
from recon.export.extras import import_extra
from recon.export.pictures import fitted, progress
from recon.export.surfaces import Surface
from recon.field.protocol import Field

MAX_VIEWS = 100
BAND = 3  # voxels on either side of a surface that hold a distance
SMALLEST_PIECE = 0.002  # of the largest piece of a mesh; smaller ones are floaters
CHUNK = 2**17  # points that are projected at once
NO_SURFACE = "No surface was found. Check --bounds if you gave it, or train for longer."


def _subject_bounds(hits: np.ndarray) -> np.ndarray:
    """(2, 3): around what the cameras see, without a distant background that would take all the voxels."""
    distances = np.linalg.norm(hits, axis=1)
    has_subject = (distances < 1).mean() > 0.1  # or else the cameras look outwards, at a room
    near = hits[distances < (1 if has_subject else 1.5 * np.median(distances))]
    low, high = np.percentile(near, [0.02, 99.98], axis=0)
    margin = 0.04 * max((high - low).max(), 1e-3)
    return np.stack([low - margin, high + margin])


class Fusion:
    """`resolution` voxels span the longest side of `bounds` (2, 3). All is in the normalised frame."""

    def __init__(
        self, field: Field, cameras: Sequence[Camera], resolution: int, bounds: np.ndarray | None = None
    ) -> None:
        chosen = np.unique(np.linspace(0, len(cameras) - 1, MAX_VIEWS).round().astype(int))
        cameras = [fitted(cameras[index], max(2.5 * resolution, 256)) for index in chosen]
        self._views = [DepthView.of(field, camera) for camera in progress(cameras, "Rendering depth")]
        sample = torch.cat([view.hits()[::13] for view in self._views])
        if len(sample) == 0:
            raise InputError(NO_SURFACE)
        self.bounds = bounds = _subject_bounds(sample.numpy()) if bounds is None else bounds
        self._voxel = float((bounds[1] - bounds[0]).max()) / resolution
        shape = np.ceil((bounds[1] - bounds[0]) / self._voxel).astype(int) + 1
        # Views can only be averaged where they agree to within the truncation.
        self._truncation = max(BAND * self._voxel, 4 * self._disagreement(sample))
        self._distances = self._fuse(shape)  # in truncation widths: positive outside, NaN where unknown

    def _disagreement(self, hits: Tensor) -> float:
        """How far one view's surface typically floats in front of another's. Occlusion cannot cause that."""
        low, high = hits.new_tensor(self.bounds)
        hits = hits[((hits > low) & (hits < high)).all(1)]
        clearances = torch.cat([view.clearance(hits[:: 1 + len(hits) // 4000])[0] for view in self._views])
        floating = clearances[(clearances > 0) & clearances.isfinite()]
        return float(floating.median()) if len(floating) else 0.0

    def _positions(self, cells: np.ndarray) -> np.ndarray:
        return (self.bounds[0] + self._voxel * cells).astype(np.float32)

    def _fuse(self, shape: np.ndarray) -> np.ndarray:
        """Visits only the voxels near some view's surface, so the cost grows with area, not volume."""
        near = np.zeros(shape, bool)
        for view in self._views:
            hit = ((view.hits().numpy() - self.bounds[0]) / self._voxel).round()
            near[tuple(hit[((hit >= 0) & (hit < shape)).all(1)].astype(int).T)] = True
        cells = np.argwhere(ndimage.maximum_filter(near, 2 * BAND - 1))
        points = torch.from_numpy(self._positions(cells))
        totals, weights = torch.zeros(2, len(points))
        for view in progress(self._views, "Fusing"):
            for chunk, total, weight in zip(
                *(x.split(CHUNK) for x in (points, totals, weights)), strict=True
            ):
                distance = (view.clearance(chunk)[0] / self._truncation).nan_to_num(-1).clamp(-1, 1)
                trust = (2 + 2 * distance).clamp_max(1)  # fades behind the surface, which may be thin
                total += trust * distance
                weight += trust
        distances = np.full(shape, np.nan, np.float32)
        enough = weights > min(1.5, 0.1 * len(self._views))
        distances[tuple(cells.T)] = torch.where(enough, totals / weights, torch.nan).numpy()
        return distances

    def point_cloud(self) -> Surface:
        """A point wherever the distance changes sign between two neighbouring voxels."""
        crossings = []
        for axis, step in enumerate(np.eye(3, dtype=int)):
            values = np.moveaxis(self._distances, axis, 0)
            cells = np.argwhere(np.moveaxis((values[:-1] * values[1:]) < 0, 0, axis))
            here, there = self._distances[tuple(cells.T)], self._distances[tuple((cells + step).T)]
            crossings.append(cells + np.outer(here / (here - there), step))
        return self._surface(np.concatenate(crossings), None)

    def mesh(self) -> Surface:
        """Marching cubes. It is open wherever no camera looked."""
        marching_cubes = import_extra("skimage.measure", "mesh").marching_cubes
        if not (self._distances < 0).any():
            raise InputError(NO_SURFACE)
        cells, faces, _, _ = marching_cubes(np.nan_to_num(self._distances, nan=1), 0, allow_degenerate=False)
        ends = [self._distances[tuple(end(cells).astype(int).T)] for end in (np.floor, np.ceil)]
        faces = faces[np.isfinite(ends[0] + ends[1])[faces].all(1)]
        edges = faces[:, :2].ravel(), faces[:, 1:].ravel()
        graph = coo_array((np.ones(len(edges[0]), bool), edges), (len(cells), len(cells)))
        pieces = connected_components(graph, directed=False)[1][faces[:, 0]]
        sizes = np.bincount(pieces, minlength=1)
        used, corners = np.unique(faces[sizes[pieces] >= SMALLEST_PIECE * sizes.max()], return_inverse=True)
        return self._surface(cells[used], corners.reshape(-1, 3))

    def _surface(self, cells: np.ndarray, faces: np.ndarray | None) -> Surface:
        if len(cells) == 0:
            raise InputError(NO_SURFACE)
        points, normals = self._positions(cells), self._normals(cells)
        return Surface(
            points, normals, self._colors(torch.from_numpy(points), torch.from_numpy(normals)), faces
        )

    def _normals(self, cells: np.ndarray) -> np.ndarray:
        known = np.nan_to_num(self._distances)

        def sample(offset: np.ndarray) -> np.ndarray:
            return ndimage.map_coordinates(known, (cells + offset).T, order=1, mode="nearest")

        gradients = np.stack([sample(step) - sample(-step) for step in 0.75 * np.eye(3)], 1)
        gradients[~gradients.any(1), 2] = 1
        return gradients / np.linalg.norm(gradients, axis=1, keepdims=True)

    def _colors(self, points: Tensor, normals: Tensor) -> np.ndarray:
        """A mean over the views, led by those that see the point itself, and see it head on."""
        totals, weights = torch.zeros(len(points), 3), torch.zeros(len(points))
        for view in progress(self._views, "Colouring"):
            clearance, index = view.clearance(points)
            towards = torch.nn.functional.normalize(points.new_tensor(view.camera.position) - points, dim=1)
            facing = (towards * normals).sum(1).clamp_min(0.05)
            weight = (facing**2 / (1 + (2 * clearance / self._truncation) ** 4)).nan_to_num(0)
            totals += weight[:, None] * view.color.reshape(-1, 3)[index]
            weights += weight
        return (totals / weights.clamp_min(1e-30)[:, None] / 255).clamp(0, 1).numpy()
