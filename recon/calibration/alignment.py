"""Fits a view's pose and colour to a frozen field, for the `_aligned` scores.

A picture's gradient and depth say how it moves with its camera, so this needs only renders of a field.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from recon.calibration.optics import COLUMNS, POSE, SHIFT, corrected_camera
from recon.calibration.recipe import RECIPE
from recon.data.camera import Camera
from recon.field.protocol import Color, Rendering


def aligned_color(
    render: Callable[[Camera], Rendering],
    camera: Camera,
    first: Rendering,
    target: Tensor,
    ignore: Tensor | None,
    background: Color,
) -> Tensor:
    """The render nearest to `target` that was found. `first` is that of `camera` itself."""
    used = torch.ones_like(first.alpha) if ignore is None else (~ignore).to(first.alpha)
    rendering, best = first, first.color.clamp(0, 1)
    least = _error(best, target, used)
    for attempt in range(RECIPE.aligning_renders, -1, -1):
        rendering = replace(rendering, color=_toned(rendering, target, used, background))
        error = _error(rendering.color, target, used)
        if error < least:
            best, least = rendering.color, error
        elif rendering.alpha is not first.alpha:
            break
        change = _pose_change(camera, rendering, target, used) if attempt else None
        if change is None:
            break
        camera = corrected_camera(camera, change)
        rendering = render(camera)
    return best


def _error(color: Tensor, target: Tensor, used: Tensor) -> float:
    return float(((color - target).square().sum(2) * used).sum())


def _toned(rendering: Rendering, target: Tensor, used: Tensor, background: Color) -> Tensor:
    """With the best gain for each channel of the field's own colour."""
    own = rendering.color - (1 - rendering.alpha[..., None]) * target.new_tensor(background)
    counted = own * used[..., None]
    extra = (counted * (target - rendering.color)).sum((0, 1)) / (counted * own).sum((0, 1)).clamp(min=1e-6)
    return torch.addcmul(rendering.color, own, extra).clamp(0, 1)


def _pose_change(camera: Camera, rendering: Rendering, target: Tensor, used: Tensor) -> np.ndarray | None:
    """From the coarsest of some halvings at which the pictures clearly differ by a motion; None at none."""
    levels = [stacked(rendering, target, used)]
    while min(levels[-1].shape[1:]) >= 2 * RECIPE.coarsest_side:
        levels.append(avg_pool2d(levels[-1], 2))
    for level in reversed(range(len(levels))):
        equations, change = motion_equations(camera, levels[level], 2**level), np.zeros(COLUMNS)
        change[POSE] = np.linalg.solve(equations.normal, equations.right)
        pixels = math.sqrt(change[POSE] @ equations.squared_motion @ change[POSE])
        if pixels > (RECIPE.clear_motion if level else RECIPE.least_motion):
            return change
    return None


class MotionEquations(NamedTuple):
    """Normal equations for the change of pose that brings a render nearest to its photo."""

    normal: np.ndarray
    right: np.ndarray
    squared_motion: np.ndarray  # a quadratic form: the mean over the picture's edges, in pixels


def stacked(rendering: Rendering, target: Tensor, used: Tensor) -> Tensor:
    """(9, H, W): what `motion_equations` reads, in a form that can be averaged to a smaller size."""
    alpha = rendering.alpha
    others = torch.stack([alpha / rendering.depth.clamp(min=0.02), alpha, used])
    return torch.cat([rendering.color.permute(2, 0, 1), target.permute(2, 0, 1), others])


def motion_equations(camera: Camera, planes: Tensor, scale: int = 1) -> MotionEquations:
    """`planes` are `scale` times smaller than the camera's picture. The pixels of a cell move together."""
    cell, size = math.ceil(math.sqrt(planes[0].numel()) / RECIPE.cells_a_side), POSE.stop
    if min(planes.shape[1:]) < cell + 2:
        return MotionEquations(np.eye(size), np.zeros(size), np.zeros((size, size)))
    across, down = planes[:3, 1:-1, 2:] - planes[:3, 1:-1, :-2], planes[:3, 2:, 1:-1] - planes[:3, :-2, 1:-1]
    color, target, placed, used = planes[:, 1:-1, 1:-1].split([3, 3, 2, 1])
    residual = 2 * (color - target)  # the differences above span two pixels
    pairs = (across, across), (down, down), (across, down), (across, residual), (down, residual)
    products = torch.stack([(one * other).sum(0) for one, other in pairs]) * used
    cells = avg_pool2d(torch.cat([products, products[:2].sum(0) * placed]), cell, divisor_override=1)
    xx, yy, xy, x_residual, y_residual, nearness, alpha = cells.flatten(1).cpu().double().numpy()

    motions = _motions(camera.intrinsics, cells.shape[1:], cell, scale) / scale
    motions[..., SHIFT] *= (nearness / (alpha + 1e-12))[:, None]
    (x, y), edges = motions, ((xx + yy) / ((xx + yy).sum() + 1e-12))[:, None]
    normal = x.T @ (xx[:, None] * x + xy[:, None] * y) + y.T @ (xy[:, None] * x + yy[:, None] * y)
    normal += (RECIPE.aligning_damping * normal.diagonal().max() + 1e-9) * np.eye(size)
    return MotionEquations(normal, x_residual @ x + y_residual @ y, x.T @ (edges * x) + y.T @ (edges * y))


@lru_cache(maxsize=16)
def _motions(intrinsics: tuple[Any, ...], cells: tuple[int, ...], cell: int, scale: int) -> np.ndarray:
    """(2, N, 6): how the x and y of each cell's centre, at a depth of 1, move with each column of a pose."""
    width, height, fx, fy, cx, cy, lens = intrinsics
    camera, nudge = Camera(width, height, fx, fy, cx, cy, np.eye(4), lens), 1e-5
    rows, columns = (scale * (cell * (torch.arange(n).double() + 0.5) + 1) for n in cells)
    points = camera.directions(torch.cartesian_prod(rows, columns).flip(1))
    moved = [corrected_camera(camera, row).project(points)[0] for row in nudge * np.eye(COLUMNS)[POSE]]
    slopes = (torch.stack(moved, 2) - camera.project(points)[0][..., None]) / nudge
    reached = points[:, :2].norm(dim=1) < 0.95 * camera.lens.max_radius
    return (slopes * reached[:, None, None]).transpose(0, 1).numpy()
