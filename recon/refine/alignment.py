"""Fits a view's pose and colour to a frozen field, for the `_aligned` scores.

A picture's gradient and depth say how it moves with its camera, so this needs only renders of a field.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from recon.data.camera import Camera
from recon.field.protocol import Color, Rendering
from recon.refine.optics import COLUMNS, POSE, SHIFT, corrected_camera
from recon.refine.recipe import RECIPE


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
    alpha = rendering.alpha
    others = torch.stack([alpha / rendering.depth.clamp(min=0.02), alpha, used])
    levels = [torch.cat([rendering.color.permute(2, 0, 1), target.permute(2, 0, 1), others])]
    while min(levels[-1].shape[1:]) >= 2 * RECIPE.coarsest_side:
        levels.append(avg_pool2d(levels[-1], 2))
    for level in reversed(range(len(levels))):
        change, pixels = _gauss_newton_step(camera, levels[level], 2**level)
        if pixels > (RECIPE.clear_motion if level else RECIPE.least_motion):
            return change
    return None


def _gauss_newton_step(camera: Camera, planes: Tensor, scale: int) -> tuple[np.ndarray, float]:
    """A row, and how many of these pixels it moves the picture by. The pixels of a cell move together."""
    change, cell = np.zeros(COLUMNS), math.ceil(math.sqrt(planes[0].numel()) / RECIPE.cells_a_side)
    if min(planes.shape[1:]) < cell + 2:
        return change, 0.0
    across, down = planes[:3, 1:-1, 2:] - planes[:3, 1:-1, :-2], planes[:3, 2:, 1:-1] - planes[:3, :-2, 1:-1]
    color, target, placed, used = planes[:, 1:-1, 1:-1].split([3, 3, 2, 1])
    miss = 2 * (color - target)  # the differences above span two pixels
    pairs = (across, across), (down, down), (across, down), (across, miss), (down, miss)
    products = torch.stack([(one * other).sum(0) for one, other in pairs]) * used
    cells = avg_pool2d(torch.cat([products, products[:2].sum(0) * placed]), cell)
    xx, yy, xy, x_miss, y_miss, nearness, alpha = cells.flatten(1).cpu().double().numpy()

    rows, columns = (scale * (cell * (torch.arange(n).double() + 0.5) + 1) for n in cells.shape[1:])
    motions = _motions(camera, torch.cartesian_prod(rows, columns).flip(1)) / scale
    motions[..., SHIFT] *= (nearness / (alpha + 1e-12))[:, None]
    x, y = motions
    normal = x.T @ (xx[:, None] * x + xy[:, None] * y) + y.T @ (xy[:, None] * x + yy[:, None] * y)
    damping = RECIPE.aligning_damping * normal.diagonal().max() + 1e-9
    change[POSE] = np.linalg.solve(normal + damping * np.eye(6), x_miss @ x + y_miss @ y)
    moved = np.square(motions @ change[POSE]).sum(0)
    return change, math.sqrt(moved @ (xx + yy) / ((xx + yy).sum() + 1e-12))


def _motions(camera: Camera, pixels: Tensor) -> np.ndarray:
    """(2, N, 6): how the x and y of points at a depth of 1 move with each column of a pose."""
    camera, nudge = replace(camera, world_from_camera=np.eye(4)), 1e-5
    points = camera.directions(pixels)
    moved = [corrected_camera(camera, row).project(points)[0] for row in nudge * np.eye(COLUMNS)[POSE]]
    slopes = (torch.stack(moved, 2) - camera.project(points)[0][..., None]) / nudge
    reached = points[:, :2].norm(dim=1) < 0.95 * camera.lens.max_radius
    return (slopes * reached[:, None, None]).transpose(0, 1).numpy()
