"""A mottled ball on mottled ground under a blank sky, drawn by formula."""

import math
from dataclasses import replace

import torch

from recon.data.camera import Camera, Lens
from recon.data.scene import Photo, Scene, View

RADIUS, GROUND, YARD = 0.25, -0.25, 1.5


def yard_view(degrees, size=64, lens=None, sky=(0.6, 0.75, 0.95)):
    angle = math.radians(degrees)
    camera = Camera.look_at((math.cos(angle), math.sin(angle), 0.1), (0, 0, 0), (0, 0, 1), size, size, 60)
    camera = replace(camera, lens=lens or Lens())
    origins, directions = camera.rays()
    directions = torch.nn.functional.normalize(directions, dim=2)
    along = -(origins * directions).sum(2, keepdim=True)
    inside = RADIUS**2 - (origins + along * directions).square().sum(2, keepdim=True)
    to_ground = (GROUND - origins[..., 2:]) / directions[..., 2:].clamp(max=-1e-3)
    surface = origins + torch.where(inside > 0, along - inside.clamp(min=0).sqrt(), to_ground) * directions
    waves = 22 * torch.randn(3, 12, generator=torch.Generator().manual_seed(0))
    grey = (0.4 + 0.07 * (surface @ waves).sin().sum(2, keepdim=True)).clamp(0, 1)
    colors = torch.where(surface.norm(dim=2, keepdim=True) < YARD, grey, torch.tensor(sky))
    return View.from_photo(str(degrees), camera, Photo((255 * colors).round().byte()))


def yard_scene(angles=(-15, 0, 15), **options):
    return Scene([yard_view(angle, **options) for angle in angles])


def surface_distances(positions):
    return (positions.norm(dim=1) - RADIUS).abs().minimum((positions[:, 2] - GROUND).abs())
