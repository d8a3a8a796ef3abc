"""Facets, and the surface that they give the point field."""

import pytest
import torch

from recon.kernels import use_backend
from recon.kernels.workspace import Workspace
from recon.points import Gaussians, PointField
from recon.points import splats as s
from recon.points.blending import blend
from recon.points.facets import Facets
from recon.points.gaussians import rotation_matrices
from recon.points.projector import Projection
from tests.points.clouds import LENSES, assert_near, random_cloud, small_camera


def planes_and_gradients(gaussians, camera, plane):
    workspace, gradients = Workspace(gaussians.means.device), gaussians.map(torch.zeros_like)
    projection = Projection(gaussians, camera, workspace)
    facets = Facets(gaussians, projection, workspace)
    blending = blend(
        projection.splats, (camera.width, camera.height), (0.2, 0.9, 0.5), workspace, facets=facets
    )
    d_image = torch.zeros_like(blending.image)
    d_image[plane] = torch.randn(d_image[plane].shape, generator=torch.Generator().manual_seed(1))
    d_splats, seen = blending.backward(d_image)
    projection.backward(d_splats, seen, gradients)
    facets.backward(seen, gradients)
    return [*blending.image, *gradients.tensors().values()]


@pytest.mark.parametrize(
    ("lens", "plane"),
    [("pinhole", slice(None)), ("opencv", s.DEPTH_PLANE), ("fisheye", s.SPREAD_PLANE)],
    ids=["all", "depth", "spread"],
)
def test_planes_and_gradients_match_the_reference(native_backend, lens, plane):
    cloud, camera = random_cloud(203, spread=0.15), small_camera(lens=lens)
    actual = planes_and_gradients(cloud, camera, plane)
    with use_backend("reference"):
        expected = planes_and_gradients(cloud.map(torch.Tensor.double), camera, plane)
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair)


def discs(centres, opacities, size):
    count = len(centres)
    return Gaussians(
        torch.tensor(centres),
        torch.tensor([size, size, 1e-4]).log().repeat(count, 1),
        torch.tensor([1.0, 0.2, 0.1, 0.3]).repeat(count, 1),
        torch.tensor(opacities).logit()[:, None],
        torch.zeros(count, 3),
        torch.zeros(count, 3, 15),
    )


@pytest.mark.parametrize("lens", LENSES)
def test_a_slanted_disc_is_seen_as_its_own_plane(backend, lens):
    disc, camera = discs([[0.1, 0.0, 0.05]], [0.99], 0.12), small_camera(135, 111, lens)
    surface, normal = PointField(disc).render_surface(camera), rotation_matrices(disc.quaternions)[0, :, 2]
    origins, directions = camera.rays()
    solid = surface.depth > 0
    assert solid.sum() > 40 and torch.equal(solid, surface.alpha >= 0.5)
    heights = (origins + surface.depth[..., None] * directions - disc.means) @ normal
    assert heights[solid].abs().max() < 0.003  # a third of a pixel
    assert surface.depth[solid].std() > 0.03
    torch.testing.assert_close(surface.normals, solid[..., None] * normal, atol=1e-4, rtol=0)


def test_haze_moves_the_mean_depth_and_not_the_surface(backend):
    camera = small_camera()
    clear = PointField(discs([[0.0, 0.0, 0.0]], [0.99], 0.3))
    hazy = PointField(discs([[0.0, 0.0, 0.0], (camera.position / 2).tolist()], [0.99, 0.25], 0.15))
    depth = float(clear.render_surface(camera).depth[18, 23])
    assert hazy.render_surface(camera).depth[18, 23] == pytest.approx(depth, rel=1e-3)
    assert hazy.render(camera, (0, 0, 0)).depth[18, 23] < 0.9 * depth


def test_no_gaussians_have_no_surface(backend):
    surface = PointField(random_cloud(0)).render_surface(small_camera())
    assert not (surface.depth.any() or surface.normals.any() or surface.alpha.any())
