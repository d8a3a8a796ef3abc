"""Fields whose every pixel is known, and the outside tools that some tests need."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from recon.data import Camera, Similarity
from recon.data.splats import read_splats
from recon.export.asset import Asset
from recon.field.protocol import Rendering
from recon.field.surface import Surface
from recon.points import Gaussians, PointField
from recon.points.gaussians import SH_0
from recon.training.metrics import psnr

UP = np.array([0.0, 0.0, 1.0])
TRANSFORM = Similarity(np.array([3.0, -2.0, 5.0]), 0.25)
TILT = Rotation.from_euler("xyz", [100, 22, 40], degrees=True).as_matrix()


def tool(name):
    """The path of a program. Without it the test skips, except in CI."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH; .ci/run installs it")
    return path


def real_scene(name):
    path = Path(os.environ.get("RECON_SCENES", "no-scenes"), name).absolute()
    if not path.exists():
        pytest.skip(f"RECON_SCENES has no {name}")
    return path


def ring(count, height=0.4, size=64, arc=360):
    angles = np.radians(np.linspace(0, arc, count, endpoint=False))
    positions = np.stack([np.cos(angles), np.sin(angles), np.full(count, height)], 1) / np.hypot(1, height)
    return [Camera.look_at(position, [0, 0, 0], UP, size, size, 45) for position in positions]


def random_splats(count=200, view_dependent=True):
    """Elongated and strongly view-dependent, so that a wrong axis or sign shows."""
    generator = torch.Generator().manual_seed(0)

    def uniform(low, high, *shape):
        return low + (high - low) * torch.rand(count, *shape, generator=generator)

    gaussians = Gaussians(
        means=uniform(-0.2, 0.2, 3),
        log_scales=uniform(-5.5, -3, 3),
        quaternions=uniform(-2, 2, 4),
        opacity_logits=uniform(-1, 3, 1),
        sh_dc=uniform(-1.5, 1.5, 3),
        sh_rest=uniform(-0.4, 0.4, 3, 15) * view_dependent,
    )
    return PointField(gaussians)


def asset_of(field, cameras=(), **changes):
    plain = {"title": "scene", "transform": TRANSFORM, "up": UP, "background": (1.0, 1.0, 1.0)}
    named = {f"photo {number}": camera for number, camera in enumerate(cameras)}
    return Asset(field=field, cameras=named, **plain | changes)


def read_field(path, transform=TRANSFORM):
    file = read_splats(path)
    points = transform.to_normalised(file.points)
    return PointField(Gaussians(means=points.positions, **points.splat), antialiased=file.antialiased)


def likeness(field, other):
    """The lowest PSNR between their renders."""
    return min(psnr(*(each.render(camera, (0, 0, 0)).color for each in (field, other))) for camera in ring(3))


def blobs(*groups):
    """Round, solid Gaussians, from groups of positions, a size and a colour."""
    means = torch.cat([torch.tensor(np.array(places), dtype=torch.float32) for places, _, _ in groups])
    sizes, colors = (
        torch.cat([torch.ones(len(group[0]), 3) * torch.tensor(group[part]) for group in groups])
        for part in (1, 2)
    )
    count = len(means)
    identity, solid = torch.eye(1, 4).repeat(count, 1), torch.full((count, 1), 4.0)
    return PointField(
        Gaussians(means, sizes.log(), identity, solid, (colors - 0.5) / SH_0, torch.zeros(count, 3, 15))
    )


class Ball:
    """An exact sphere, red above its middle and blue below, inside an optional grey dome."""

    centre, radius, primitives = np.array([0.03, -0.02, 0.01]), 0.25, 1
    primitive_name = "ball"

    def __init__(self, dome=None):
        self.dome = dome

    def render(self, camera, background, stride=1):
        origins, directions = camera.rays()
        origins = origins - origins.new_tensor(self.centre)
        a, b, c = directions.square().sum(2), (origins * directions).sum(2), origins.square().sum(2)
        depth = (-b - (b * b - a * (c - self.radius**2)).sqrt()) / a
        hit = depth > 0
        upper = (origins + depth[..., None] * directions)[..., 2:] > 0
        color = torch.where(upper, torch.tensor([0.8, 0.2, 0.2]), torch.tensor([0.2, 0.2, 0.8]))
        if self.dome is None:
            return Rendering(
                color.where(hit[..., None], torch.tensor(background)), depth.where(hit, 0), hit.float()
            )
        far = (-b + (b * b - a * (c - self.dome**2)).sqrt()) / a
        return Rendering(color.where(hit[..., None], 0.5), depth.where(hit, far), torch.ones_like(depth))

    def render_surface(self, camera):
        rendering, (origins, directions) = self.render(camera, (0.0, 0.0, 0.0)), camera.rays()
        outwards = origins + rendering.depth[..., None] * directions - origins.new_tensor(self.centre)
        normals = -outwards * (outwards * directions).sum(2, keepdim=True).sign()
        return Surface.where_solid(rendering.depth, normals, rendering.alpha)

    def unfilled(self):
        return self

    def render_rates(self, camera):
        rendering = self.render(camera, (0.0, 0.0, 0.0))
        return torch.where(rendering.color[..., 0] > 0.5, 7.0, 2.0) * rendering.alpha
