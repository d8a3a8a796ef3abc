"""A walk along x between two mottled walls, under clouds, drawn by formula."""

import torch

from recon.data.camera import Camera
from recon.data.scene import Photo, View

WALL, GROUND, EAVES = 0.3, -0.2, 0.3


def lane_view(x, size):
    camera = Camera.look_at((x, 0, 0), (x + 1, 0, 0), (0, 0, 1), 3 * size, 3 * size, 70)
    origins, directions = camera.rays()
    depths = (WALL / directions[..., 1:2].abs()).minimum(GROUND / directions[..., 2:].clamp(max=-1e-3))
    surface = origins + depths * directions
    places = torch.where(surface[..., 2:] < EAVES, surface, directions)
    waves = 22 * torch.randn(3, 12, generator=torch.Generator().manual_seed(0))
    grey = (0.4 + 0.07 * (places @ waves).sin().sum(2)).clamp(0, 1).view(size, 3, size, 3).mean((1, 3))
    photo = Photo((255 * grey).byte()[..., None].expand(-1, -1, 3))
    return View.from_photo(f"lane {x}", camera.resized(size, size), photo)
