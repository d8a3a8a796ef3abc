"""A plain wall or sheet of paper shows no parallax, so it is a sky: a smooth function of direction."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recon.data.scene import View
from recon.kernels.constants import constants

SKY_TERMS = constants("kernels/rays.h").SKY_TERMS
ALONG_A_SIDE = 48  # pixels that are looked at
LEAST_INLIERS = 0.8  # the share of them that lie within the tolerance of a sky
TOLERANCE = 0.03
STIFFNESS = 1e-4


def sky_colors(sky: Tensor, directions: Tensor) -> Tensor:
    """(..., 3). `sky` is (SKY_TERMS, 3): a quadratic in the unit direction, for each channel."""
    return (_terms(directions) @ sky).clamp(0, 1)


def fitted_sky(views: list[View]) -> Tensor | None:
    """The sky that the photos' borders show, if nearly all of them fit one."""
    directions, colors = map(torch.cat, zip(*map(_border, views), strict=True))
    if len(colors) < 2 * ALONG_A_SIDE * len(views):  # most are masked
        return None
    terms, weights = _terms(directions), torch.ones(len(colors), 1, dtype=torch.float64)
    ridge = STIFFNESS * len(terms) * torch.eye(SKY_TERMS, dtype=torch.float64)
    ridge[0, 0] = 1e-9
    for _ in range(8):
        sky = torch.linalg.solve(terms.T @ (weights * terms) + ridge, terms.T @ (weights * colors))
        residuals = (terms @ sky - colors).abs().amax(1, keepdim=True) / TOLERANCE
        weights = 1 / (1 + residuals.square()).square()
    return sky.float().contiguous() if (residuals < 1).float().mean() > LEAST_INLIERS else None


def _terms(directions: Tensor) -> Tensor:
    x, y, z = normalize(directions, dim=-1).unbind(-1)
    return torch.stack([torch.ones_like(x), x, y, z, x * y, y * z, z * x, x * x - y * y, z * z], -1)


def _border(view: View) -> tuple[Tensor, Tensor]:
    """The directions and colours of some of a photo's outermost pixels."""
    camera, photo, along = view.camera, view.photo(), torch.linspace(0, 1, ALONG_A_SIDE)
    sides = [torch.stack([along, torch.full_like(along, edge)], 1) for edge in (0, 1)]
    shares = torch.cat([*sides, *(side.flip(1) for side in sides)])
    pixels = (shares * torch.tensor([camera.width - 1, camera.height - 1])).long()
    if photo.ignore is not None:
        pixels = pixels[~photo.ignore[pixels[:, 1], pixels[:, 0]]]
    directions = camera.directions(pixels.double() + 0.5) @ torch.tensor(camera.world_from_camera[:3, :3].T)
    return directions, photo.pixels[pixels[:, 1], pixels[:, 0], :3].double() / 255
