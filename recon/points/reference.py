"""The rasterizer as plain PyTorch formulas: the oracle for the kernels."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.field.harmonics import harmonics
from recon.points import splats as s
from recon.points.gaussians import SH_0, Gaussians, rotation_matrices
from recon.points.lens import NEAR, camera_parts, plane_limits

TILE = 32


def project(
    gaussians: Gaussians, camera: Camera, values: Tensor, degree: int, blur: float, antialiased: bool
) -> Tensor:
    """(N, SPLAT_SIZE). `values` are the camera's, as `camera_values` gives them."""
    like = gaussians.means.new_tensor
    rotation, translation, position, focal, principal, coefficients = camera_parts(values).values()
    rotation = rotation.view(3, 3)
    points = gaussians.means @ rotation.T + translation
    depth = points[:, 2:].clamp(min=NEAR)
    plane = points[:, :2] / depth
    limited = plane.clamp(*map(like, plane_limits(camera)))
    distorted, pull_back = torch.func.vjp(lambda xy: camera.lens.distort(xy, coefficients), limited)[:2]
    lens = torch.stack([pull_back(axis.expand_as(plane))[0] for axis in like([[1, 0], [0, 1]])], 1)
    centre = focal * (distorted + (lens @ (plane - limited)[:, :, None])[:, :, 0]) + principal

    jacobian = focal[:, None] * torch.cat([lens, -lens @ limited[:, :, None]], 2) / depth[:, None]
    axes = (
        jacobian @ rotation @ rotation_matrices(gaussians.quaternions) * gaussians.log_scales.exp()[:, None]
    )
    covariance = axes @ axes.mT
    xx, xy, yy = covariance[:, 0, 0] + blur, covariance[:, 0, 1], covariance[:, 1, 1] + blur
    sharp_determinant = torch.linalg.cross(axes[:, 0], axes[:, 1]).square().sum(1)
    determinant = sharp_determinant + blur * (xx + yy - blur)
    p, r = (yy / determinant / math.log(4)).sqrt(), (yy * math.log(4)).rsqrt()
    log_opacity = torch.nn.functional.logsigmoid(gaussians.opacity_logits)
    if antialiased:
        log_opacity = log_opacity + (sharp_determinant / determinant + 1e-30).log()[:, None] / 2

    bands = (degree + 1) ** 2 - 1
    basis = harmonics(torch.nn.functional.normalize(gaussians.means - position, dim=1))
    color = SH_0 * gaussians.sh_dc + 0.5 + (gaussians.sh_rest * basis[:, None])[:, :, :bands].sum(2)

    with torch.no_grad():
        reach = (2 * (log_opacity - math.log(s.MIN_ALPHA)) * torch.stack([xx, yy], 1)).sqrt()
        half = like([camera.width, camera.height]) / 2
        visible = (points[:, 2] > NEAR) & (determinant < 1e30) & ((centre - half).abs() < reach + half).all(1)
    shape = torch.stack([p, -xy / yy * p, r], 1)
    columns = [centre, shape, log_opacity / math.log(2), color.clamp(min=0), points[:, 2:], reach]
    return torch.where(visible[:, None], torch.cat(columns, 1), 0)


def tiles(splats: Tensor, width: int, height: int) -> Iterator[tuple[slice, slice, Tensor]]:
    """Each tile's pixel rows and columns, with the splats that may touch it from near to far."""
    order = splats[:, s.DEPTH].argsort(stable=True)
    order = order[splats[order, s.REACH_X] > 0]
    x, y, reach_x, reach_y = splats.detach()[order][:, [s.X, s.Y, s.REACH_X, s.REACH_Y]].unbind(1)
    for top in range(0, height, TILE):
        for left in range(0, width, TILE):
            meets = (
                (x + reach_x > left)
                & (x - reach_x < left + TILE)
                & (y + reach_y > top)
                & (y - reach_y < top + TILE)
            )
            yield slice(top, min(top + TILE, height)), slice(left, min(left + TILE, width)), order[meets]


def blend_tile(
    splats: Tensor, rows: slice, columns: slice, background: Tensor, min_transmittance: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The tile's planes, as many as `background` has, and each splat's ln(alpha) and weight (n, h, w)."""
    column = splats.T[:, :, None, None]
    dx = torch.arange(columns.start, columns.stop, device=splats.device) + 0.5 - column[s.X]
    dy = torch.arange(rows.start, rows.stop, device=splats.device)[:, None] + 0.5 - column[s.Y]
    u, v = column[s.P] * dx + column[s.Q] * dy, column[s.R] * dy
    log_alpha = (column[s.LOG_OPACITY] - u * u - v * v) * math.log(2)
    alpha = torch.where(log_alpha >= math.log(s.MIN_ALPHA), log_alpha.exp().clamp(max=s.MAX_ALPHA), 0)
    after = torch.cumprod(1 - alpha, 0)
    weights = torch.where(after >= min_transmittance, alpha * after / (1 - alpha), 0)
    depth = splats[:, s.DEPTH, None]
    painted = torch.cat([splats[:, s.RED : s.BLUE + 1], torch.ones_like(depth), depth], 1)
    colors = torch.einsum("nhw,nc->chw", weights, painted[:, : len(background)] - background)
    return colors + background[:, None, None], log_alpha, weights
