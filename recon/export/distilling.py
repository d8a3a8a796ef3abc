"""Gaussians that look like a voxel field: they start on its surface and train on its renders."""

import math
from dataclasses import replace

import torch
from tqdm import trange

from recon.data.camera import fitted
from recon.data.scene import Photo, Points, Scene, View
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.pictures import progress
from recon.field.protocol import Job
from recon.points import PointField, PointLearner, PointSettings

STEPS = 2000
USUAL_VIEWS, SIDE = 200, 1000  # more views share as many pixels
FIRST_POINTS = 200_000  # the learner keeps as many as it has the steps for


def distilled(asset: Asset, steps: int) -> PointField:
    cameras, generator = asset.viewpoints(USUAL_VIEWS), torch.Generator().manual_seed(0)
    cameras = [fitted(camera, SIDE * math.sqrt(min(USUAL_VIEWS / len(cameras), 1))) for camera in cameras]
    views, positions, colors = [], [], []
    for number, camera in enumerate(progress(cameras, "Rendering the voxels")):
        rendering = asset.field.render(camera, (0.0, 0.0, 0.0))
        color, depth, alpha = rendering.color.cpu(), rendering.depth.cpu(), rendering.alpha.cpu()
        alpha = alpha.maximum(color.amax(2))[..., None]  # a gap that was filled has colour but no alpha
        straight = color / alpha.clamp_min(1e-6)
        pixels = (255 * torch.cat([straight, alpha], 2)).round().clamp(0, 255).byte()
        views.append(View.from_photo(str(number), camera, Photo(pixels)))
        solid = ((alpha[..., 0] > 0.3) & (depth > 0)).nonzero()
        picks = torch.randperm(len(solid), generator=generator)[: FIRST_POINTS // len(cameras)]
        (rows, columns), (origins, directions) = solid[picks].T, camera.rays()
        positions.append((origins + directions * depth[..., None])[rows, columns])
        colors.append(straight[rows, columns])
    points = Points(torch.cat(positions), torch.cat(colors))
    if len(points) < 4:
        raise InputError("No camera sees a surface to put Gaussians on. Check --bounds, or train for longer.")
    scene = Scene(views, points=points, transform=asset.transform, up=asset.up)
    learner = PointLearner(PointSettings(), Job(scene, asset.background, rendering.color.device, steps=steps))
    for step in trange(steps, desc="Fitting Gaussians", leave=False, disable=None):
        learner.step(step, step / steps)
    return replace(learner.field, multipliers=None)
