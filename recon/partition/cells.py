"""Splits space into cells that the photos see equally much of, and finds the views of each."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from recon.data.camera import fitted
from recon.data.normalise import capture_radius
from recon.data.scene import View
from recon.field.protocol import Field, State
from recon.learning.stored import stored_tensor
from recon.points.shapes import camera_distances, camera_positions

SIDE, HITS = 64, 100  # the picture that tells what a view sees, and the samples of it
DIRECTIONS = 12  # in which a cut is tried
NEAR_DEPTHS = 5
LEAST_SHARE = 0.1  # of a view, which makes it one of a cell's
FAR = -1  # the cell of the sky and the horizon, which no part owns
CPU = torch.device("cpu")


class Hits(NamedTuple):
    """What the views see."""

    points: Tensor  # (N, 3)
    views: Tensor  # (N,)

    def select(self, rows: Tensor) -> "Hits":
        return Hits(self.points[rows], self.views[rows])


@dataclass(frozen=True)
class Cells:
    planes: Tensor  # (cells - 1, 4): a tree of cuts as normal and offset, each before those of its two sides
    cameras: Tensor  # (V, 3)
    reach: float  # what is further from every camera is `FAR`
    views: Tensor  # (cells, views) bool: which see each cell

    def __len__(self) -> int:
        return len(self.views)

    @classmethod
    def of(cls, field: Field, views: list[View], count: int) -> Self:
        hits, positions = _hits(field, views), torch.tensor([view.camera.position.tolist() for view in views])
        depth = float((hits.points - positions[hits.views]).norm(dim=1).median())
        reach = max(NEAR_DEPTHS * depth, capture_radius([view.camera for view in views]))
        cameras = camera_positions(views)
        hits = hits.select(camera_distances(hits.points, cameras)[:, 0] <= reach)
        planes = _cuts(hits, count)
        seen = torch.bincount(
            _sides(hits.points, planes) * len(views) + hits.views, minlength=count * len(views)
        ).view(count, -1)
        members = (seen > LEAST_SHARE * seen.sum(0)) | (seen == seen.amax(1, keepdim=True))
        # Only a camera's own view shows that the air in front of it is clear.
        members[_sides(positions, planes), torch.arange(len(views))] = True
        return cls(planes, cameras, reach, members)

    def holding(self, points: Tensor) -> Tensor:
        """(N,): the number of each point's cell."""
        if not len(points):
            return points.new_zeros(0, dtype=torch.int64)
        is_near = camera_distances(points, self.cameras)[:, 0] <= self.reach
        return _sides(points, self.planes.to(points)).where(is_near, FAR)

    def shares(self, points: Tensor, widths: Tensor, cell: int) -> Tensor:
        """(N,): from 1 inside a cell to 0 outside, within `widths` of its cuts. All cells' sum to 1."""
        shares, planes = (self.holding(points) != FAR).float(), self.planes.to(points)
        while len(planes):
            beyond = (0.5 + 0.5 * (points @ planes[0, :3] - planes[0, 3]) / widths).clamp(0, 1)
            if cell < (first := (len(planes) + 1) // 2):
                shares, planes = shares * (1 - beyond), planes[1:first]
            else:
                shares, planes, cell = shares * beyond, planes[first:], cell - first
        return shares

    def state_dict(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, count: int, views: int) -> Self:
        return cls(
            stored_tensor(state, "planes", (count - 1, 4), CPU),
            stored_tensor(state, "cameras", (None, 3), CPU),
            float(state["reach"]),
            stored_tensor(state, "views", (count, views), CPU, torch.bool),
        )


def _hits(field: Field, views: list[View]) -> Hits:
    """Primitives, drawn by how much of the view they paint. With none, a view sees its own position."""
    found, positions = [], field.positions().cpu()
    for view in views:
        rows, shares = (tensor.cpu() for tensor in field.contributions(fitted(view.camera, SIDE)))
        if len(rows):
            sums = shares.cumsum(0)
            found.append(
                positions[rows[torch.searchsorted(sums, sums[-1] * (torch.arange(HITS) + 0.5) / HITS)]]
            )
        else:
            found.append(positions.new_tensor(view.camera.position).expand(HITS, 3))
    return Hits(torch.cat(found), torch.arange(len(views)).repeat_interleave(HITS))


def _cuts(hits: Hits, count: int) -> Tensor:
    """Each runs across the two widest axes of its hits, in the direction that parts the fewest views."""
    if count == 1 or not len(hits.points):
        return torch.zeros(count - 1, 4)
    centred, first = (hits.points - hits.points.mean(0)).double(), count // 2
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, 1:].float()
    angles, planes = torch.arange(DIRECTIONS) * math.pi / DIRECTIONS, []
    for normal in torch.stack([angles.sin(), angles.cos()], 1) @ axes.T:
        offset = (hits.points @ normal).kthvalue(max(len(centred) * first // count, 1)).values
        planes.append(torch.cat([normal, offset[None]]))

    def parted(plane: Tensor) -> float:
        beyond, seen = torch.bincount(hits.views, _beyond(hits.points, plane).float()), hits.views.bincount()
        return float(beyond.minimum(seen - beyond).sum())

    plane = min(planes, key=parted)
    beyond = _beyond(hits.points, plane)
    sides = _cuts(hits.select(~beyond), first), _cuts(hits.select(beyond), count - first)
    return torch.cat([plane[None], *sides])


def _sides(points: Tensor, planes: Tensor) -> Tensor:
    cells = points.new_zeros(len(points), dtype=torch.int64)
    if len(planes):
        beyond, first = _beyond(points, planes[0]), (len(planes) + 1) // 2
        cells[~beyond] = _sides(points[~beyond], planes[1:first])
        cells[beyond] = first + _sides(points[beyond], planes[first:])
    return cells


def _beyond(points: Tensor, plane: Tensor) -> Tensor:
    return points @ plane[:3] > plane[3]
