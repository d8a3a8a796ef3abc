"""The surface of any field: depth renders fused into a truncated signed distance (Curless and Levoy)."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from recon.console import percent
from recon.data.camera import Camera, fitted
from recon.data.covering import targets
from recon.errors import InputError
from recon.export.closing import Solid, crossings, smoothest_solid
from recon.export.depth_views import DepthView
from recon.export.footing import Footing
from recon.export.meshing import Mesh, smoothed, unit_rows, without_cavities, without_floaters, zero_crossing
from recon.export.pictures import progress
from recon.export.sparse_grid import BRICK, CORNERS, SparseGrid
from recon.export.surfaces import ColoredMesh
from recon.export.turning import turned_camera
from recon.export.viewpoints import Cones, typical_depths
from recon.field.protocol import Field
from recon.points.order import spatial_order

COARSEST, RESOLUTION, FINEST = 16, 384, 4096
MAX_VIEWS = 100  # unless it takes more to cover the scene
ONE_PLACE = 2  # a capture has no one subject if its cameras, and what they look at, span this many depths
LONGEST_SPAN = 8  # depths, which get the whole resolution in a wide capture
BACKGROUND = 3  # depths
SMALLEST_SIDE, SMALLEST_WIDE_SIDE = 256, 160  # of a depth render
VOXELS_A_PIXEL = 0.6  # the resolution over the longer side of a depth render
BAND = 3  # voxels on either side of a surface that hold a distance
PASSING = 0.4  # the weight of a view that sees far past a voxel, as it often does next to an edge
SIGHT = 4  # truncation widths from a view's surface within which the hull may fill a hole
CHUNK = 2**10  # bricks, or as many points as they have, that are projected at once
BLOCK = 32  # voxels along the side of a cube that is meshed at once
HULL_SIDE = 96  # the most voxels along the grid that tells hidden space from empty space
MARGIN = 0.04
ROOM = 0.12  # of a selection's size, around it, for the sides that no photo shows
NO_SURFACE = "No surface was found. Check --bounds or --crop if you gave one, or train for longer."

Fill = Literal["nothing", "holes", "all"]

log = logging.getLogger(__name__)


class NoSurface(InputError):
    """Nothing solid lies within the bounds."""


def with_margin(box: np.ndarray, share: float = MARGIN) -> np.ndarray:
    """(2, 3) bounds in which a surface that touches the box is still whole."""
    return box + share * max(np.ptp(box, axis=0).max(), 1e-3) * np.array([[-1], [1]])


def bounds_of(hits: np.ndarray, margin: float = MARGIN) -> np.ndarray:
    return with_margin(np.percentile(hits, [0.02, 99.98], axis=0), margin)


def _on_the_subject(hits: np.ndarray, reach: float) -> np.ndarray:
    """Without a distant background, which would take all the voxels."""
    distances = np.linalg.norm(hits, axis=1)
    has_subject = (distances < reach).mean() > 0.1  # or else the cameras look outwards, at a room
    return hits[distances < (reach if has_subject else 1.5 * np.median(distances))]


def _wide_capture(field: Field, cameras: Sequence[Camera]) -> tuple[float, float] | None:
    """The typical depth and the length of a flight or a walk; None if the cameras keep to one place."""
    sample = cameras[:: -(-len(cameras) // 32)]
    depths = typical_depths(field, sample)
    if not (seeing := np.isfinite(depths)).any():
        return None
    places = np.array([camera.position for camera in sample]), targets(sample, depths)
    length, depth = min(np.ptp(each[seeing], axis=0).max() for each in places), np.median(depths[seeing])
    return (float(depth), float(length + depth)) if length > ONE_PLACE * depth else None


def _voxels_along(length: float, depth: float, resolution: int) -> float:
    return min(resolution * max(length / (LONGEST_SPAN * depth), 1), FINEST)


def _as_needed(
    cameras: list[Camera], depth: float, length: float, resolution: int, bounds: np.ndarray | None
) -> list[Camera]:
    """Those of a wide capture that may see the bounds, with no more pixels than their voxels need."""
    if bounds is not None:
        cameras, length = [cameras[n] for n in Cones(cameras).meeting(bounds)], np.ptp(bounds, axis=0).max()
    focal = depth / length * _voxels_along(length, depth, resolution) / VOXELS_A_PIXEL
    return [fitted(c, max(max(c.width, c.height) * focal / c.fx, SMALLEST_WIDE_SIDE)) for c in cameras]


def _log_guessed(shape: Mesh, guessed: np.ndarray, counted: np.ndarray) -> None:
    areas = np.linalg.norm(shape.face_normals(), axis=1) * counted[shape.faces].all(1)
    share = areas @ guessed[shape.faces].mean(1) / max(areas.sum(), 1e-9)
    log.info("%s of the mesh's area is guessed, as too few photos agree on it", percent(share).capitalize())


class Fusion:
    """`resolution` voxels span the longest side of `bounds` (2, 3), or in a wide capture at most
    `LONGEST_SPAN` of its depths. Without bounds, the subject lies within `reach` of the origin.
    The bounds lie along the columns of `axes`, and all else is in the normalised frame."""

    def __init__(
        self,
        field: Field,
        cameras: Sequence[Camera],
        resolution: int,
        bounds: np.ndarray | None = None,
        reach: float = 1,
        axes: np.ndarray | None = None,
    ) -> None:
        wide, self.axes = _wide_capture(field, cameras), np.eye(3) if axes is None else axes
        side = max(resolution / VOXELS_A_PIXEL, SMALLEST_SIDE)
        cameras = [turned_camera(fitted(camera, side), self.axes.T) for camera in cameras]
        if wide:
            cameras = _as_needed(cameras, *wide, resolution, bounds)
        self._views = [
            replace(DepthView.of(field, turned_camera(camera, self.axes)), camera=camera)
            for camera in progress(cameras, "Rendering depth")
        ]
        farthest = BACKGROUND * wide[0] if wide and bounds is None else math.inf
        sample = torch.cat([torch.empty(0, 3), *(view.hits(farthest)[::13].clone() for view in self._views)])
        if len(sample) == 0:
            raise NoSurface(NO_SURFACE)
        if bounds is None:
            bounds = bounds_of(sample.numpy() if wide else _on_the_subject(sample.numpy(), reach))
        self.bounds, self._cones, length = bounds, Cones(cameras), float(np.ptp(bounds, axis=0).max())
        self._voxel = length / (_voxels_along(length, wide[0], resolution) if wide else resolution)
        shape = np.ceil((bounds[1] - bounds[0]) / self._voxel).astype(int) + 1
        sample = sample[
            ((sample > sample.new_tensor(bounds[0])) & (sample < sample.new_tensor(bounds[1]))).all(1)
        ]
        self.levels = sample[:, 2].numpy()  # of some of the surface, along the last axis
        # Views can only be averaged where they agree to within the truncation.
        self._truncation = max(BAND * self._voxel, 4 * self._disagreement(sample))
        self._enough = min(1.5, 0.1 * len(self._views))  # a voxel must be seen by more views than this
        self._distances = self._fuse(shape)  # in truncation widths, and positive outside

    def _disagreement(self, hits: Tensor) -> float:
        """How far one view's surface typically floats in front of another's. Occlusion cannot cause that."""
        clearances = torch.cat([view.clearance(hits[:: 1 + len(hits) // 4000])[0] for view in self._views])
        floating = clearances[(clearances > 0) & clearances.isfinite()]
        return float(floating.median()) if len(floating) else 0.0

    def _positions(self, cells: np.ndarray) -> np.ndarray:
        return (self.bounds[0] + self._voxel * cells).astype(np.float32)

    def _runs(
        self, points: np.ndarray, size: int, label: str
    ) -> Iterator[tuple[np.ndarray, list[DepthView]]]:
        """Rows of points that lie together, each time with the views that may see them or their bricks."""
        order, slack = spatial_order(torch.from_numpy(points)).numpy(), BRICK * self._voxel
        for start in progress(range(0, len(order), size), label, unit="block"):
            run = points[rows := order[start : start + size]]
            yield rows, [self._views[n] for n in self._cones.meeting(np.vstack([run, run + slack]))]

    def _fuse(self, shape: np.ndarray) -> SparseGrid:
        """Visits only the voxels near some view's surface, so the cost grows with area, not volume."""
        grid = SparseGrid(
            shape, ((view.hits().numpy() - self.bounds[0]) / self._voxel for view in self._views)
        )
        if len(grid.values) == 0 or len(self.levels) == 0:
            raise NoSurface(NO_SURFACE)
        for rows, views in self._runs(self._positions(grid.origins()), CHUNK, "Fusing"):
            voxels = grid.voxels(rows)
            distances = self._mean_distances(torch.from_numpy(self._positions(voxels)).flatten(0, 1), views)
            grid.values[rows] = np.where((voxels < shape).all(2), distances.view(-1, BRICK**3), np.nan)
        return grid

    def _mean_distances(self, points: Tensor, views: list[DepthView]) -> Tensor:
        totals, weights = torch.zeros(2, len(points))
        for view in views:
            distance = (view.clearance(points)[0] / self._truncation).nan_to_num_(-1).clamp_(-1, 1)
            trust = torch.where(distance < 1, distance > -1, PASSING)
            totals.addcmul_(trust, distance)
            weights += trust
        return torch.where(weights > self._enough, totals / weights, torch.nan)

    def point_cloud(self) -> ColoredMesh:
        """A point wherever the distance changes sign between two neighbouring voxels."""
        places, _ = self._crossings()
        return self._surface(self._positions(places), self._normals(places), None)

    def _crossings(self) -> tuple[np.ndarray, np.ndarray]:
        grid, inside = self._distances, self._distances.values < 0
        return crossings(grid.voxels()[inside], grid.at)

    def solid(self, footing: Footing) -> Solid:
        """The closed shape on a coarse grid, whose outermost cells are outside. It needs no mesh."""
        floor, hull, stride = self._floor(footing), self._hull(), self._stride
        voxels = stride * np.moveaxis(np.indices(hull.shape), 0, -1)
        known = self._distances.at(voxels)
        distances = np.where(np.isnan(known), self._capped(hull, *self._crossings(), floor), known)
        distances[((voxels < [1, 1, max(floor, 1)]) | (voxels >= self._distances.shape)).any(3)] = 1
        return Solid(
            distances, np.isnan(known) & (hull < 0), self.bounds[0], stride * self._voxel, -(-floor // stride)
        )

    def _floor(self, footing: Footing | None) -> int:
        """The lowest layer of voxels."""
        return max(math.ceil((footing.foot - self.bounds[0, 2]) / self._voxel), 0) if footing else 0

    def shape(self, fill: Fill = "nothing", footing: Footing | None = None) -> Mesh:
        """It ends where too few views agree, unless the `holes` that cameras would look through are filled.

        Filling `all` closes it, with a flat base if it has a `footing`.
        """
        grid, origins = self._distances, BLOCK * np.unique(self._distances.origins() // BLOCK, axis=0)
        if fill == "holes":
            shape = zero_crossing(self._filled_blocks(origins, self._hull(), beyond=np.nan))
            kept = ~(guessed := self._are_guessed(shape))
            kept[guessed] = self._in_sight(self._positions(shape.points[guessed]), shape.normals()[guessed])
            shape = shape.only(kept[shape.faces].all(1))
        else:
            shape = zero_crossing((origin, grid.block(origin, BLOCK + 1)) for origin in origins)
        floor = self._floor(footing)
        if fill == "all":
            shape = self._closed(without_floaters(shape), floor)
        if len(shape.faces) == 0:
            raise NoSurface(NO_SURFACE)
        shape = without_floaters(shape)
        # The base and the cuts at the bounds are no guesses.
        is_within = ((shape.points >= [0, 0, floor]) & (shape.points <= grid.shape - 1)).all(1)
        if fill != "nothing":
            _log_guessed(shape, guessed := self._are_guessed(shape) & is_within, is_within)
        if fill == "all":  # or the hull's cells would show as steps
            shape = smoothed(shape, guessed, 4 * min(self._stride, 6) ** 2)
        points = self._positions(shape.points)
        if footing:
            points[shape.points[:, 2] < floor, 2] = max(footing.base, self.bounds[0, 2]) - self._voxel / 2
        return Mesh(points @ self.axes.T.astype(np.float32), shape.faces)

    def colored(self, shape: Mesh) -> ColoredMesh:
        return self._surface(shape.points @ self.axes, shape.normals() @ self.axes, shape.faces)

    def _closed(self, seen: Mesh, floor: int) -> Mesh:
        """Cut at the bounds, and below that layer of voxels."""
        origins = BLOCK * np.indices((self._distances.shape + BRICK) // BLOCK + 1).reshape(3, -1).T - BRICK
        hull = self._capped(self._hull(), seen.points[seen.faces].mean(1), seen.face_normals(), floor)
        return without_cavities(zero_crossing(self._filled_blocks(origins, hull, 1, floor)))

    def _capped(self, hull: np.ndarray, centres: np.ndarray, normals: np.ndarray, floor: int) -> np.ndarray:
        """The hull, less what lies beyond the smoothest cap on those faces, which are in voxels."""
        if not (kept := centres[:, 2] >= floor).any():
            raise NoSurface(NO_SURFACE)
        stride, capped = self._stride, hull.copy()
        layer = min(floor, self._distances.shape[2]) // stride
        above = capped[..., layer:]  # the solid meets its base squarely, whatever lies below that
        cells, areas = centres[kept] / stride - [0, 0, layer], normals[kept] / stride**2
        np.maximum(above, smoothest_solid(cells, areas, above.shape), out=above)
        return capped

    def _are_guessed(self, shape: Mesh) -> np.ndarray:
        """(N,) bool, of a mesh in voxels."""
        ends = (end(shape.points).astype(int) for end in (np.floor, np.ceil))
        return np.isnan(sum(map(self._distances.at, ends)))

    @property
    def _stride(self) -> int:
        """Voxels to a cell of the hull."""
        return -(-self._distances.shape.max() // HULL_SIDE)

    def _filled_blocks(
        self, origins: np.ndarray, hull: np.ndarray, beyond: float, floor: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Cubes of distances, with the hull's where they are unknown, and `beyond` outside the bounds."""
        side, stride = BLOCK + 1, self._stride
        for origin in origins:
            lines = origin[:, None] + np.arange(side)
            guess = hull
            for axis, (whole, part) in enumerate(zip(*np.divmod(lines, stride), strict=True)):
                low, high = (guess.take(whole + step, axis, mode="clip") for step in (0, 1))
                guess = low + (high - low) * np.float32(part / stride).reshape(-1, *[1] * (2 - axis))
            known = self._distances.block(origin, side)
            x, y, z = (lines >= [[0], [0], [floor]]) & (lines < self._distances.shape[:, None])
            yield (
                origin,
                np.where(x[:, None, None] & y[:, None] & z, np.where(np.isnan(known), guess, known), beyond),
            )

    def _hull(self) -> np.ndarray:
        """For every so many voxels, from -1 where the surface hides them to 1 where cameras see through."""
        voxels = self._stride * np.moveaxis(np.indices(self._distances.shape // self._stride + 2), 0, -1)
        points = torch.from_numpy(self._positions(voxels)).flatten(0, 2)
        clear, hidden = torch.zeros(2, len(points))
        for view in progress(self._views, "Closing"):
            clearance = view.clearance(points)[0]
            clear += clearance > 0
            hidden += clearance < 0
        solid = ((clear <= self._enough) & (hidden > clear)).view(voxels.shape[:3]).numpy()
        return ndimage.gaussian_filter(np.where(solid, -1, 1).astype(np.float32), 0.8)

    def _in_sight(self, places: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """(N,) bool: whether each point faces a view that sees about as far."""
        seen = np.zeros(len(places), bool)
        for rows, views in self._runs(places, CHUNK * BRICK**3, "Filling holes"):
            points, ways = torch.from_numpy(places[rows]), normals[rows]
            for view in views:
                faces_it = np.einsum("ni,ni->n", view.camera.position - points.numpy(), ways) > 0
                seen[rows] |= faces_it & (view.clearance(points)[0].abs() < SIGHT * self._truncation).numpy()
        return seen

    def _surface(self, points: np.ndarray, normals: np.ndarray, faces: np.ndarray | None) -> ColoredMesh:
        if len(points) == 0:
            raise NoSurface(NO_SURFACE)
        points, normals = points.astype(np.float32), normals.astype(np.float32)
        colors = np.empty_like(points)
        for rows, views in self._runs(points, CHUNK * BRICK**3, "Colouring"):
            colors[rows] = self._colors(
                torch.from_numpy(points[rows]), torch.from_numpy(normals[rows]), views
            )
        back = self.axes.T.astype(np.float32)
        return ColoredMesh(points @ back, normals @ back, colors, faces)

    def _normals(self, places: np.ndarray) -> np.ndarray:
        """The distance's gradient in the two by two by two voxels around each place."""
        first = np.floor(places).astype(int)
        corners = (np.nan_to_num(self._distances.at(first + corner)) for corner in CORNERS)
        return unit_rows(np.stack(list(corners), 1) @ (2 * CORNERS - 1))

    def _colors(self, points: Tensor, normals: Tensor, views: list[DepthView]) -> np.ndarray:
        """A mean over the views, led by those that see the point itself, and see it head on."""
        totals, weights = torch.zeros(len(points), 3), torch.zeros(len(points))
        for view in views:
            clearance, index = view.clearance(points)
            towards = torch.nn.functional.normalize(points.new_tensor(view.camera.position) - points, dim=1)
            facing = (towards * normals).sum(1).clamp_min(0.05)
            weight = (facing**2 / (1 + (2 * clearance / self._truncation) ** 4)).nan_to_num(0)
            totals += weight[:, None] * view.color.reshape(-1, 3)[index]
            weights += weight
        return (totals / weights.clamp_min(1e-30)[:, None] / 255).clamp(0, 1).numpy()
