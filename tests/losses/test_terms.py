"""The kernels of the losses on depth maps and surfaces, against their twins."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from recon.data.camera import Camera, Lens
from recon.data.scene import Photo
from recon.field.batch import RayBatch
from recon.field.loss import FusedResult, KernelLoss
from recon.field.render import TOTAL, BatchRendering, RenderGradients
from recon.kernels import use_backend
from recon.kernels.variables import Variable
from recon.kernels.workspace import Workspace
from recon.losses.depth import DepthLoss
from recon.losses.rays import RAY_TERMS
from recon.losses.surface import normal_kernel, normal_loss, spread_kernel, spread_loss
from recon.points.batches import Choice, image_batch
from tests.field.scenes import ball_view
from tests.field.test_depth_loss import with_map
from tests.points.clouds import LENSES, assert_near, small_camera

CPU = torch.device("cpu")
SPREAD = KernelLoss("spread", spread_loss, 0.7, kernel=spread_kernel)
NORMALS = KernelLoss("normals", normal_loss, 0.7, kernel=normal_kernel)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def image(camera, view=0, stride=1, ignore=None):
    photo = Photo(torch.zeros(camera.height, camera.width, 3, dtype=torch.uint8), ignore)
    choice = Choice(view, (0, 0, 0), stride, camera, photo, 1, (stride - 0.5, 0.5), 0)
    totals = torch.rand(TOTAL.SURFACE_TOTALS, camera.height, camera.width).permute(1, 2, 0)
    return BatchRendering(image_batch(Variable(choice), Workspace(CPU)), None, totals, None)


def rays(counts):
    views = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    pixels, weights = 96 * torch.rand(len(views), 2), (2 * torch.rand(len(views)) - 0.3).relu()
    batch = RayBatch(views, pixels, None, None, None, weights, None)
    return BatchRendering(batch, None, torch.rand(len(views), TOTAL.RAY_TOTALS), None, path_across=3)


def added(loss, render):
    """To earlier terms and gradients, which must stay."""
    gradients = RenderGradients(None, torch.full_like(render.totals, 1e-4))
    found = loss.added(render, 0, FusedResult(RAY_TERMS, torch.arange(4.0), gradients), Workspace(CPU))
    assert found.names == (*RAY_TERMS, loss.name)
    torch.testing.assert_close(found.terms[:4], torch.tensor([0, 1, 2, 3 + found.terms[4]]))
    return found.terms[4], gradients.d_totals - 1e-4


def assert_like_twin(loss, render, tolerance=1e-4):
    value, gradient = added(loss, render)
    with use_backend("reference"):
        expected, expected_gradient = added(loss, render)
    assert expected > 0
    assert_near(value, expected, tolerance)
    for total in range(gradient.shape[-1]):
        assert_near(gradient[..., total], expected_gradient[..., total], tolerance)


def depth_loss(maps, kind):
    views = [ball_view(0, size=96)] * len(maps)
    views = [with_map(view, **one) if one else view for view, one in zip(views, maps, strict=True)]
    loss = DepthLoss(views, kind, CPU)
    return KernelLoss("depth", loss, 0.7, kernel=loss.kernel)


@pytest.mark.parametrize("kind", ["metric", "relative", "inverse"])
@pytest.mark.parametrize("batch", ["image", "strided and masked", "rays", "many rays"])
def test_depth_matches_its_twin(native_backend, kind, batch):
    """Of the rays' views, one has no ray, one no map, one a flat map and one too few rays to be fitted."""
    holed = {
        "values": (3 * torch.rand(31, 50) - 0.5).relu(),
        "confidence": torch.rand(31, 50).round(decimals=1),
    }
    plain = {"values": torch.rand(120, 97) + 1}
    maps = [plain, holed, None, {"values": torch.full((5, 5), 1.7)}, plain, plain]
    render = {
        "image": lambda: image(small_camera(96, 96), 5),
        "strided and masked": lambda: image(small_camera(48, 48), 1, 2, torch.rand(48, 48) < 0.2),
        "rays": lambda: rays([0, 300, 40, 200, 7, 500]),
        "many rays": lambda: rays([3000, 1500, 40, 2000, 7, 0]),
    }[batch]()
    render.totals[..., TOTAL.DEPTH_SUM] += 0.2
    assert_like_twin(depth_loss(maps, kind), render)


@pytest.mark.parametrize("value", [0.0, 1.7], ids=["empty", "flat"])
def test_a_relative_map_with_no_shape_pulls_nothing(native_backend, value):
    loss = depth_loss([{"values": torch.full((5, 5), value)}], "relative")
    found, gradient = added(loss, image(small_camera(96, 96)))
    assert found == 0 and not gradient.any()


def test_no_number_of_threads_changes_a_bit():
    loss, render = depth_loss([{"values": torch.rand(31, 50)}], "inverse"), image(small_camera(150, 140))
    before, found = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(added(loss, render))
    torch.set_num_threads(before)
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_spread_matches_its_twin(native_backend):
    assert_like_twin(SPREAD, rays([700, 800]))
    assert_like_twin(SPREAD, image(small_camera(), ignore=torch.rand(37, 45) < 0.2))


def test_a_limited_spread_thins_a_surface_and_leaves_a_haze_alone(native_backend):
    loss = KernelLoss("spread", partial(spread_loss, limit=0.1), kernel=partial(spread_kernel, limit=0.1))
    assert_like_twin(loss, render := image(small_camera()))
    spreads, slopes = (each[..., TOTAL.DISTORTION] for each in (render.totals, added(loss, render)[1]))
    assert slopes[spreads < 0.02].min() > 50 * slopes[spreads > 0.5].max()


@pytest.mark.parametrize(("twin", "kernel"), [(spread_loss, spread_kernel), (normal_loss, normal_kernel)])
def test_a_fringe_before_a_background_is_not_made_solid(native_backend, twin, kernel):
    loss = KernelLoss("surface", partial(twin, deepest=1.05), kernel=partial(kernel, deepest=1.05))
    render = image(small_camera())
    render.totals[..., TOTAL.SKIN_DEPTH].mul_(0.05).add_(1)
    render.totals[..., TOTAL.DEPTH_SUM] = torch.where(torch.arange(45) < 20, 1.0, 1.5)
    assert_like_twin(loss, render)
    gradient = added(loss, render)[1]
    assert gradient[:, :20].any() and not gradient[:, 20:].any()


WIDE = Camera.look_at((0.3, -1.0, 0.4), (0, 0, 0), (0, 0, 1), 45, 37, 80)
CAMERAS = {name: small_camera(lens=name) for name in LENSES} | {
    "barrel": replace(WIDE, lens=Lens("opencv", (-0.25, 0.06))),
    "wide fisheye": replace(WIDE, lens=Lens("fisheye", (-0.01,))),
}


@pytest.mark.parametrize("lens", CAMERAS)
def test_normals_match_their_twin(native_backend, lens):
    render = image(CAMERAS[lens], ignore=torch.rand(37, 45) < 0.2)
    render.totals[..., TOTAL.SKIN_DEPTH].mul_(0.05).add_(1)
    assert_like_twin(NORMALS, render)


def test_pixels_that_have_no_ray_or_no_neighbours_keep_the_normals_finite(native_backend):
    beyond_its_rim = replace(WIDE, fx=10, fy=10, lens=Lens("opencv", (-0.3,)))
    for camera in (beyond_its_rim, small_camera(1, 1), small_camera(2, 9)):
        assert all(each.isfinite().all() for each in added(NORMALS, image(camera)))
