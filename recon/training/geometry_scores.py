"""How true a shape is: depth error in one view, and distances to a reference surface."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import interpolate

from recon.calibration.corrections import scored_photo
from recon.data.scene import View
from recon.errors import InputError
from recon.extras import import_extra
from recon.field.protocol import Field
from recon.field.surface import SOLID

CONFIDENT = 0.5
OFF = 0.015  # of a pixel's true depth
QUERIES = 200_000  # the points that distances are measured from, on each side
SAMPLES = 1_000_000  # the points on a mesh through which the nearest triangle is found


@dataclass(frozen=True)
class DepthScores:
    median: float  # of the absolute error, in the depths' unit
    off: float  # the share that is wrong by more than `OFF`
    coverage: float  # the share of the known pixels that are opaque; only those count above


def depth_scores(depth: Tensor, alpha: Tensor, truth: Tensor) -> DepthScores:
    """All are (H, W), and `truth` is 0 where unknown. A score with no pixels to go by is NaN."""
    known = truth > 0
    counted = known & (alpha >= SOLID)
    errors = (depth - truth)[counted].abs()
    off = (errors > OFF * truth[counted]).float().mean()
    return DepthScores(float(errors.median()), float(off), float(counted.sum() / known.sum()))


def view_depth_scores(field: Field, view: View) -> DepthScores | None:
    """Of the field's surface, at the depth map's own size. None if the view has no measured map."""
    truth = view.depth() if view.depth else None
    if truth is None or truth.kind != "metric" or truth.sparse:
        return None
    values, ignore = truth.values, scored_photo(view).ignore
    if truth.confidence is not None:
        values = values * (truth.confidence >= CONFIDENT)
    if ignore is not None:
        values = values * (
            interpolate(ignore[None, None].float(), values.shape, mode="nearest-exact")[0, 0] == 0
        )
    surface = field.render_surface(view.camera.resized(values.shape[1], values.shape[0]))
    return depth_scores(surface.depth.cpu(), surface.alpha.cpu(), values)


@dataclass(frozen=True)
class Geometry:
    """A mesh, or with no faces a point cloud."""

    points: np.ndarray  # (N, 3)
    faces: np.ndarray | None = None  # (F, 3)

    @classmethod
    def read(cls, path: Path) -> Self:
        """From any file that trimesh reads, such as PLY, OBJ, GLB or STL."""
        trimesh = import_extra("trimesh", "mesh")
        if not Path(path).is_file():
            raise InputError(f"{path} does not exist. Give a mesh or a point cloud.")
        try:
            parts = trimesh.load_scene(path, process=False, skip_materials=True).dump()
        except Exception as error:  # each of its readers fails in its own way
            raise InputError(f"{path} cannot be read as a mesh or a point cloud: {error}") from error
        meshes = [part for part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)]
        if meshes:
            points, faces = trimesh.util.append_faces([m.vertices for m in meshes], [m.faces for m in meshes])
            if not np.isfinite(points).all() or faces.min() < 0 or faces.max() >= len(points):
                raise InputError(
                    f"{path} has faces whose corners are missing or not finite. Export it again."
                )
            return cls(points, faces)
        points = np.concatenate([np.empty((0, 3)), *(part.vertices for part in parts)])
        points = points[np.isfinite(points).all(1)]  # scanners mark a missing point with NaN
        if len(points) == 0:
            raise InputError(f"{path} holds no points. Give a mesh or a point cloud.")
        return cls(points)

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points spread by area, with their faces' numbers; or up to so many of a cloud's, with their own."""
        if self.faces is None:
            rows = np.random.default_rng(0).permutation(len(self.points))[:count]
            return self.points[rows], rows
        trimesh = import_extra("trimesh", "mesh")
        return trimesh.sample.sample_surface(
            trimesh.Trimesh(self.points, self.faces, process=False), count, seed=0
        )

    def distances(self, points: np.ndarray) -> np.ndarray:
        """(N,): to a cloud's nearest point, or to the triangle that holds a mesh's nearest sample."""
        samples, rows = self.sample(len(self.points) if self.faces is None else SAMPLES)
        distances, nearest = KDTree(samples, balanced_tree=False, compact_nodes=False).query(points)
        if self.faces is None:
            return distances
        triangles = self.points[self.faces[rows[nearest]]]
        feet = import_extra("trimesh", "mesh").triangles.closest_point(triangles, points)
        return np.fmin(distances, np.linalg.norm(feet - points, axis=1))


@dataclass(frozen=True)
class SurfaceScores:
    accuracy: float  # the mean distance from the surface to the reference
    completeness: float  # and from the reference to the surface
    chamfer: float  # the mean of those two
    precision: float  # the share of the surface within `threshold` of the reference
    recall: float  # and of the reference within it of the surface
    f_score: float  # the harmonic mean of those two
    threshold: float


def surface_scores(surface: Geometry, reference: Geometry, threshold: float) -> SurfaceScores:
    """Both are in one frame. Distances are not squared, and none is capped."""
    there = reference.distances(surface.sample(QUERIES)[0])
    back = surface.distances(reference.sample(QUERIES)[0])
    accuracy, completeness = float(there.mean()), float(back.mean())
    precision, recall = float((there <= threshold).mean()), float((back <= threshold).mean())
    f_score = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    chamfer = (accuracy + completeness) / 2
    return SurfaceScores(accuracy, completeness, chamfer, precision, recall, f_score, threshold)
