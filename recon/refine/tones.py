"""Exposures, white balances, vignettes and responses that bring the photos nearer to a field's renders."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from recon.data.scene import View
from recon.field.protocol import Field
from recon.refine.optics import LOG_GAIN, RESPONSE, SHOULDER, VIGNETTE, falloffs
from recon.refine.recipe import RECIPE


def retoned(field: Field, views: Sequence[View], rows: np.ndarray, lenses: np.ndarray) -> np.ndarray:
    """One Gauss-Newton step from `rows`, which `views` have had. `lenses` numbers their physical cameras."""
    system = np.stack([_equations(field, view, row) for view, row in zip(views, rows, strict=True)])
    stiffness = np.median(system[:, 0, 0]) * np.array(RECIPE.tone_stiffness) + 1e-9
    system[..., :5] += np.diag(stiffness)
    system[..., 5] -= stiffness * np.hstack([rows[:, LOG_GAIN], rows[:, RESPONSE]])

    # Each photo's own gains are eliminated, which leaves what its camera shares.
    own = np.linalg.solve(system[:, :3, :3], system[:, :3, 3:])
    sums = np.zeros((lenses.max() + 1, 2, 3))
    np.add.at(sums, lenses, system[:, 3:, 3:] - system[:, 3:, :3] @ own)
    shared = np.linalg.solve(sums[lenses, :, :2], sums[lenses, :, 2:])
    rows = rows.copy()
    rows[:, RESPONSE] = (rows[:, RESPONSE] + shared[..., 0]).clip(-RECIPE.most_response, RECIPE.most_response)
    rows[:, LOG_GAIN] += (own[..., 2:] - own[..., :2] @ shared)[..., 0]
    rows[:, LOG_GAIN] = _without_sheen(rows[:, LOG_GAIN], views)
    return rows


def _without_sheen(gains: np.ndarray, views: Sequence[View]) -> np.ndarray:
    """Less their mean, and less their trend with the direction of view.

    Real surfaces look brighter from some sides. That is the field's to learn, and new views show it too.
    """
    facing = np.stack([view.camera.world_from_camera[:3, 2] for view in views])
    facing, gains = facing - facing.mean(0), gains - gains.mean(0)
    ridge = (gains.var() / RECIPE.sheen**2 + 1e-9) * np.eye(3)
    return gains - facing @ np.linalg.solve(facing.T @ facing + ridge, facing.T @ gains)


def _equations(field: Field, view: View, row: np.ndarray) -> np.ndarray:
    """(5, 6): a normal matrix beside its right side, from cells' mean colours, which blur hardly changes."""
    photo, rendering = view.photo(), field.render(view.camera, (0.0, 0.0, 0.0))
    used = (photo.pixels[..., 3:] == 255).all(2) & (rendering.alpha.cpu() > 0.9)
    used = (used if photo.ignore is None else used & ~photo.ignore)[..., None]
    render = (rendering.color / rendering.alpha[..., None].clamp(min=0.9)).cpu()
    planes = torch.cat([photo.pixels[..., :3] / 255, render, falloffs(*used.shape[:2])[..., None], used], 2)
    cells = avg_pool2d((planes * used).permute(2, 0, 1), RECIPE.tone_cell, ceil_mode=True).flatten(1).numpy()
    color, render_, falloff = np.split(cells[:7] / (cells[7] + 1e-6), [3, 6])

    by_gain, miss = color * (1 - row[SHOULDER] * color), color - render_
    by_shoulder = -np.square(color) * (row[LOG_GAIN, None] + row[VIGNETTE] * falloff)
    slopes = np.concatenate([np.eye(3)[..., None] * by_gain, [by_gain * falloff, by_shoulder, miss]])
    errors = np.abs(miss).max(0)
    typical = max(float(np.median(errors[cells[7] > 0])), 1e-3) if cells[7].any() else 1.0
    weights = cells[7] / (1 + np.square(errors / typical))
    return (slopes[:5] * weights).reshape(5, -1) @ slopes.reshape(6, -1).T
