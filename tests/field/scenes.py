"""Tiny scenes in memory: a coloured ball, drawn by formula through any lens."""

import math
from dataclasses import replace

import torch

from recon.data.camera import Camera, Lens
from recon.data.scene import Photo, Scene, View
from recon.training.metrics import psnr
from tests.voxel.recipes import voxel_recipe

WHITE = (1.0, 1.0, 1.0)
SMALL_GRID = voxel_recipe(coarse_resolution=12, samples=4000)


def ball_view(index, size=24, lens=None):
    angle = 2.4 * index
    position = torch.tensor([math.cos(angle), math.sin(angle), 0.7 * math.sin(1.7 * index)])
    camera = Camera.look_at((position / position.norm()).tolist(), (0, 0, 0), (0, 0, 1), size, size, 60)
    camera = replace(camera, lens=lens or Lens())
    origins, directions = camera.rays()
    directions = torch.nn.functional.normalize(directions, dim=2)
    along = -(origins * directions).sum(2, keepdim=True)
    inside = 0.35**2 - (origins + along * directions).square().sum(2, keepdim=True)
    surface = origins + (along - inside.clamp(min=0).sqrt()) * directions
    pixels = torch.cat([0.5 + 0.5 * (5 * surface).sin(), (inside * size * 2 + 0.5).clamp(0, 1)], 2)
    return View.from_photo(str(index), camera, Photo((255 * pixels).round().byte()))


def ball_scene(views=12, **options):
    return Scene([ball_view(index, **options) for index in range(views)])


def fit(learner, steps):
    for step in range(steps):
        losses = learner.step(step, step / steps)
    assert losses["loss"].isfinite()
    return learner.field


def novel_psnr(field):
    """Through a pinhole, from where no training view is."""
    view = ball_view(40.5)
    return float(psnr(field.render(view.camera, WHITE).color, view.photo().composite(WHITE)))


def with_ignored_stripe(view, value):
    pixels, ignore = view.photo().pixels.clone(), torch.zeros(view.photo().pixels.shape[:2], dtype=torch.bool)
    pixels[9:13], ignore[9:13] = value, True
    return View.from_photo(view.name, view.camera, Photo(pixels, ignore))
