"""What a sample of masks says of itself, once the cameras and the points are taken into account."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.ndimage import maximum_filter
from torch import Tensor

from recon.data.camera import Camera
from recon.data.scene import Points

SIDE = 96  # of every region here, whatever the size of its photo
SLACK = 2  # of those pixels, for loose poses and rough masks
RAYS, DEPTHS = 256, 512
DISSENT = 0.15  # the share of views whose masks may be wrong about a place
EXPLAINED = 0.8  # the share of the regions' pixels that one object must account for
LEAST_PARALLAX = math.radians(10)  # under which a mask that never changes may as well be stuck to the lens
ALIKE = 0.95  # intersection over union
SAMPLED_POINTS, FEWEST_POINTS = 2000, 20


@dataclass(frozen=True)
class Silhouettes:
    """A region in each of some photos."""

    cameras: list[Camera]  # of SIDE × SIDE pixels
    coverage: np.ndarray  # (views, SIDE, SIDE) float32
    observed: list[np.ndarray | None]  # as in `Shot`

    def __invert__(self) -> Self:
        return replace(self, coverage=1 - self.coverage)

    @property
    def area(self) -> float:
        """As a share of the pictures."""
        return float(self.coverage.mean())

    @property
    def border(self) -> float:
        """The share of a typical picture's border that lies in its region."""
        planes = self.coverage > 0.5
        edges = np.hstack([planes[:, 0], planes[:, -1], planes[:, :, 0], planes[:, :, -1]])
        return float(np.median(edges.mean(1)))

    @property
    def span(self) -> float:
        """A typical region's width or height, whichever is less, as a share of its picture's short side."""
        planes, focals = self.coverage > 0.5, np.array([(camera.fx, camera.fy) for camera in self.cameras])
        extents = np.column_stack([planes.any(1).sum(1), planes.any(2).sum(1)])
        return float(np.median((extents / focals).min(1) / (SIDE / focals).min(1)))

    @property
    def is_central(self) -> bool:
        return bool(self.coverage[:, SIDE // 2, SIDE // 2].mean() > 0.9)

    @property
    def is_fixed(self) -> bool:
        """Whether most regions recur in another photo, as those do that belong to a lens or a rig."""
        planes = torch.from_numpy(self.coverage > 0.5).flatten(1).float()
        shared = planes @ planes.T
        alike = shared / (shared.diag() + shared.diag()[:, None] - shared).clamp(min=1)
        return bool(alike.fill_diagonal_(0).amax(1).median() > ALIKE)

    def share_of_points(self, points: Points | None) -> float | None:
        """Of the points that the views show, those in the regions. None if there are too few to tell."""
        if not points:
            return None
        values = []
        for camera, plane, observed in zip(self.cameras, self.coverage, self.observed, strict=True):
            positions = points.positions if observed is None else points.positions[torch.tensor(observed)]
            seen, value = _look_up(camera, plane, positions[:: len(positions) // SAMPLED_POINTS + 1])
            values.append(value[seen])
        shown = torch.cat(values)
        return float(shown.mean()) if len(shown) >= FEWEST_POINTS * len(values) else None

    def hold_one_object(self) -> bool:
        """Whether the regions are outlines of one thing that stands still: their visual hull fills them.

        A pixel is accounted for if its ray meets a place that most views show, nearly all within the region.
        """
        pixels = np.argwhere(self.coverage > 0.5)
        if not len(pixels) or len(self.cameras) == 1:
            return bool(len(pixels))
        places = self._along_rays(pixels[np.linspace(0, len(pixels) - 1, RAYS).astype(int)])
        grown = maximum_filter(self.coverage > 0.1, (1, 2 * SLACK + 1, 2 * SLACK + 1))
        views, votes = torch.zeros(2, *places.shape[:2])
        for camera, plane in zip(self.cameras, grown, strict=True):
            seen, inside = _look_up(camera, plane, places)
            views += seen
            votes += seen & inside
        in_hull = (votes >= (1 - DISSENT) * views) & (2 * votes > grown.any((1, 2)).sum())
        return bool(in_hull.any(1).float().mean() >= EXPLAINED)

    def _along_rays(self, pixels: np.ndarray) -> Tensor:
        """(rays, DEPTHS, 3) for rows of (view, y, x), in even steps of parallax."""
        positions = np.array([camera.position for camera in self.cameras])
        parallax = torch.linspace(LEAST_PARALLAX * self.is_fixed, math.pi / 2, DEPTHS + 2).double()[1:-1]
        places = []
        for view, camera in enumerate(self.cameras):
            own = torch.from_numpy(pixels[pixels[:, 0] == view][:, [2, 1]] + 0.5)
            rays = camera.directions(own) @ own.new_tensor(camera.world_from_camera[:3, :3]).T
            baseline = np.linalg.norm(positions - camera.position, axis=1).max()
            places.append(
                own.new_tensor(camera.position) + rays[:, None] * baseline / parallax.tan()[:, None]
            )
        return torch.cat(places)


def _look_up(camera: Camera, plane: np.ndarray, places: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each place is in view, and the plane's value there."""
    pixels, depths = camera.project(places)
    seen = camera.contains(pixels) & (depths > 0)
    columns, rows = pixels.where(seen[..., None], 0).long().unbind(-1)
    return seen, torch.from_numpy(plane)[rows, columns]
