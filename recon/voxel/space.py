"""How the scene maps to the grid: through projective charts, which keep rays straight."""

from dataclasses import dataclass
from typing import Literal, Self, get_args

import torch
from torch import Tensor

from recon.errors import InputError
from recon.field.protocol import State
from recon.learning.stored import stored_tensor
from recon.voxel import samples as s

Kind = Literal["bounded", "forward", "unbounded"]
BRICK = 4  # cells along a brick's side
MAX_BRICKS = 2**30
MOST_CELLS = 2**15  # along a side, on any level
OUTER = 0.5  # how far all that lies outside an unbounded scene's box reaches, in half sides of the box


@dataclass(frozen=True, eq=False)
class Space:
    kind: Kind
    frame: (
        Tensor  # (4, 4) float64: from the world to the box [-1, 1]³; a perspective in a stored forward grid
    )
    near: float
    far: float
    size: tuple[int, ...]  # in bricks; multiples of 3 if the scene is unbounded

    @property
    def cells(self) -> Tensor:
        return torch.tensor(self.size) * BRICK

    @property
    def deepest(self) -> int:
        """The last level that a grid may have."""
        return (MOST_CELLS // (BRICK * max(self.size))).bit_length() - 1

    def charts(self) -> Tensor:
        """(charts, CHART_SIZE): each one's matrix from the world to the grid, and its box of cells.

        Beyond an unbounded scene's box, each of its six faces has a chart that is a perspective through
        that face, spaced evenly in disparity. This is the contraction of MERF.
        """
        identity, ones = torch.eye(4, dtype=torch.float64), torch.ones(3, dtype=torch.float64)
        maps, boxes = [identity], [torch.stack([-ones, ones])]
        for axis, sign in [(axis, sign) for axis in range(3) for sign in (-1, 1) if self.kind == "unbounded"]:
            matrix, box = identity.clone(), boxes[0].clone()
            matrix[3] = sign * identity[axis]
            matrix[axis] = sign * ((1 + OUTER) * matrix[3] - OUTER * identity[3])
            box[:, axis] = torch.tensor(sorted([sign, sign * (1 + OUTER)]))
            maps.append(matrix)
            boxes.append(box)
        half = self.cells / 2.0
        scale = half.double() / (1 + OUTER if self.kind == "unbounded" else 1)
        to_grid = identity.clone()
        to_grid[:3, :3], to_grid[:3, 3] = scale.diag(), half
        matrices = to_grid @ torch.stack(maps) @ self.frame
        return torch.cat(
            [matrices.flatten(1), (torch.stack(boxes) * scale + half).round().flatten(1)], 1
        ).float()

    def all_cells(self) -> Tensor:
        """(N, 3) int32: every cell that some chart owns."""
        boxes = torch.stack(chart_parts(self.charts())[1:], 1).int()
        ranges = [
            [torch.arange(low, high, dtype=torch.int32) for low, high in box.T.tolist()] for box in boxes
        ]
        return torch.cat([torch.cartesian_prod(*axes) for axes in ranges])

    def state_dict(self) -> State:
        depths = torch.tensor([self.near, self.far], dtype=torch.float64)
        return {"kind": self.kind, "frame": self.frame, "depths": depths, "size": torch.tensor(self.size)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        cpu = torch.device("cpu")
        size = stored_tensor(state, "size", (3,), cpu, torch.int64)
        if size.min() < 1 or size.max() > 2048 or size.prod() > MAX_BRICKS:
            raise InputError(f"the stored grid has an impossible size of {size.tolist()} bricks")
        if state.get("kind") not in get_args(Kind):
            raise InputError(f"the stored kind of scene must be one of {', '.join(get_args(Kind))}")
        near, far = stored_tensor(state, "depths", (2,), cpu, torch.float64).tolist()
        return cls(
            state["kind"],
            stored_tensor(state, "frame", (4, 4), cpu, torch.float64),
            near,
            far,
            tuple(size.tolist()),
        )


def chart_parts(charts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices (..., 4, 4) of charts, and the low and high corners (..., 3) of their boxes."""
    matrices, low, high = charts.tensor_split([s.CHART_LOW, s.CHART_HIGH], -1)
    return matrices.unflatten(-1, (4, 4)), low, high


def owning_charts(charts: Tensor, places: Tensor) -> Tensor:
    """(N, 3) places, in cells of level 0, to the numbers of their charts."""
    _, lows, highs = chart_parts(charts)
    return ((places[:, None] >= lows) & (places[:, None] < highs)).all(2).int().argmax(1)


def box_frame(low: Tensor, high: Tensor) -> Tensor:
    """The (4, 4) matrix that takes a box to [-1, 1]³."""
    frame = torch.eye(4, dtype=torch.float64)
    frame[:3, :3], frame[:3, 3] = (2 / (high - low)).diag(), (low + high) / (low - high)
    return frame


def size_for(kind: Kind, shape: Tensor, resolution: float) -> tuple[int, ...]:
    """Bricks along each axis, in the proportions of `shape`, for about resolution³ cells in all."""
    bricks = shape / shape.prod() ** (1 / 3) * resolution / BRICK
    if kind == "unbounded":
        return tuple((3 * (bricks / 3).round().clamp(min=1)).int().tolist())
    return tuple(bricks.round().clamp(min=1).int().tolist())
