"""Small clouds and cameras for the rasterizer's tests."""

from dataclasses import replace

import torch

from recon.background.model import Background
from recon.data.camera import Camera, Lens
from recon.points import Gaussians, PointSettings
from recon.points.budget import Budget, BudgetRule
from recon.points.context import Context

LENSES = {
    "pinhole": Lens(),
    "opencv": Lens("opencv", (0.1, -0.03, 0.01, -0.02, 0.01, 0.02, 0.01, 0.005)),
    "fisheye": Lens("fisheye", (0.05, -0.02, 0.01, 0.002)),
}


def small_camera(width=45, height=37, lens="pinhole"):
    camera = Camera.look_at((0.3, -1.0, 0.4), (0, 0, 0), (0, 0, 1), width, height, 50)
    return replace(camera, lens=LENSES[lens], cx=camera.cx + 1.3, fy=camera.fy * 1.1)


def random_cloud(count, seed=0, spread=0.35, size=-3.3):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    return Gaussians(
        spread * normal(3),
        size + 0.6 * normal(3),
        2 * normal(4),
        2.5 * normal(1),
        normal(3),
        0.3 * normal(3, 15),
    )


def assert_near(actual, expected, tolerance=1e-3):
    """Relative to the whole tensor: one pixel on the other side of the 1/255 cut must not fail a test."""
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-12


def context_of(job):
    return Context.of(job, PointSettings(), Background(job, 0), Budget(job, 1000, BudgetRule()), 3000)
