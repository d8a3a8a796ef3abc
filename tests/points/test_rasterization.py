"""`recon.rasterization` against gsplat's conventions, written out densely in float64.

scripts/checks/compare_gsplat.py compares it with gsplat itself.
"""

import enum
import math

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from recon import rasterization, rasterize
from recon.kernels import use_backend
from recon.kernels.harmonics import harmonics
from recon.points.gaussians import SH_0, rotation_matrices
from tests.cuda.pretend import pretend_gpu
from tests.points.clouds import assert_near, random_cloud, small_camera

COUNT, SIZE = 40, {"width": 23, "height": 18}
Shutter = enum.Enum("Shutter", ["ROLLING_TOP_TO_BOTTOM", "GLOBAL"])


def random_inputs(row=(3,), batch=(), cameras=1, count=COUNT):
    """Some Gaussians are behind the camera, far beside the screen, opaque or clear."""
    torch.manual_seed(0)
    viewmats, twist = torch.eye(4).repeat(*batch, cameras, 1, 1), 0.2 * torch.randn(*batch, cameras, 3, 3)
    viewmats[..., :3, :3], viewmats[..., 2, 3] = torch.matrix_exp(twist - twist.mT), 1
    inputs = {
        "means": 0.6 * torch.randn(*batch, count, 3),
        "quats": torch.randn(*batch, count, 4),
        "scales": (0.7 * torch.randn(*batch, count, 3) - 2).exp(),
        "opacities": (1.5 * torch.rand(*batch, count) - 0.1).clamp(0, 1),
        "colors": torch.randn(*batch, count, *row),
        "viewmats": viewmats,
        "Ks": torch.tensor([[20.0, 0, 10], [0, 22, 10], [0, 0, 1]]).repeat(*batch, cameras, 1, 1),
        "backgrounds": torch.rand(*batch, cameras, row[-1]),
    }
    return {name: tensor.requires_grad_() for name, tensor in inputs.items()}


def densely(inputs, sh_degree=None, camera_model="pinhole", rasterize_mode="classic"):
    """One camera's colour, expected depth and alpha; the centres as each pixel has them; and the radii."""
    means, quats, scales, opacities, colors, (view,), (k,), (background,) = (
        x.double() for x in inputs.values()
    )
    points, size = means @ view[:3, :3].T + view[:3, 3], torch.tensor(list(SIZE.values()))
    focal, centre, depth = k.diagonal()[:2], k[:2, 2], points[:, 2:]

    def pixel(point):
        radius = point[:2].norm()
        bent = torch.atan2(radius, point[2]) / radius if camera_model == "fisheye" else 1 / point[2]
        return focal * point[:2] * bent + centre

    held = points
    if camera_model == "pinhole":
        plane = (points[:, :2] / depth).clamp((-0.15 * size - centre) / focal, (1.15 * size - centre) / focal)
        held = torch.cat([plane * depth, depth], 1)
    axes = (
        torch.vmap(torch.func.jacrev(pixel))(held) @ view[:3, :3] @ rotation_matrices(quats) * scales[:, None]
    )
    blurred = axes @ axes.mT + 0.3 * torch.eye(2)
    if rasterize_mode == "antialiased":
        opacities = opacities * ((axes @ axes.mT).det() / blurred.det()).sqrt()
    if sh_degree is not None:
        basis = harmonics(torch.nn.functional.normalize(means - view.inverse()[:3, 3]))
        terms = torch.cat([torch.full_like(depth, SH_0), basis], 1)[..., None] * colors
        colors = (terms[:, : (sh_degree + 1) ** 2].sum(1) + 0.5).clamp(min=0)

    pixels = torch.cartesian_prod(torch.arange(size[1]), torch.arange(size[0])).flip(1) + 0.5
    centres = torch.vmap(pixel)(points)[:, None].repeat(1, len(pixels), 1)
    offsets = pixels - centres
    alpha = opacities[:, None] * (-(offsets @ blurred.inverse() * offsets).sum(2) / 2).exp()
    order = depth[:, 0].argsort()
    alpha = torch.where((alpha >= 1 / 255) & (depth > 0.1), alpha.clamp(max=0.999), 0)[order]
    light = (1 - alpha).cumprod(0)
    weights = torch.where(light > 1e-4, alpha * light / (1 - alpha), 0).T
    total = weights.sum(1, keepdim=True)
    planes = [
        weights @ colors[order] + (1 - total) * background,
        weights @ depth[order] / total.clamp(min=1e-10),
        total,
    ]
    radii = (2 * (255 * opacities[:, None]).log() * blurred.diagonal(0, 1, 2)).sqrt().ceil()
    visible = (depth > 0.1) & ((centres[:, 0] - size / 2).abs() < radii + size / 2).all(1, keepdim=True)
    return torch.cat(planes, 1).view(1, size[1], size[0], -1), centres, torch.where(visible, radii, 0).int()


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ((3,), {}),
        ((1,), {"camera_model": "fisheye"}),
        ((8,), {"rasterize_mode": "antialiased"}),
        ((101,), {}),
        ((16, 5), {"sh_degree": 2}),
        ((16, 3), {"sh_degree": 3, "camera_model": "fisheye", "rasterize_mode": "antialiased"}),
        *(((16, 3), {"sh_degree": degree}) for degree in range(3)),
    ],
)
def test_pictures_and_gradients_follow_gsplats_conventions(row, options, backend):
    inputs = random_inputs(row)
    colors, alphas, meta = rasterization(
        **inputs, **SIZE, **options, near_plane=0.1, packed=False, absgrad=True, render_mode="RGB+ED"
    )
    found, (expected, centres, radii) = torch.cat([colors, alphas], 3), densely(inputs, **options)
    assert_near(found, expected, 1e-5)
    assert torch.equal(meta["radii"][0], radii) and 5 < radii[:, 0].count_nonzero() < COUNT - 5
    slope = torch.randn(found.shape)
    *ours, d_means2d = torch.autograd.grad(found, [*inputs.values(), meta["means2d"]], slope)
    *theirs, d_centres = torch.autograd.grad(expected, [*inputs.values(), centres], slope)
    for gradient, wanted in zip(ours, theirs, strict=True):
        assert_near(gradient, wanted, 3e-4)
    assert_near(d_means2d[0], d_centres.sum(1), 3e-4)
    assert_near(meta["means2d"].absgrad[0], d_centres.abs().sum(1), 3e-4)


def test_alpha_is_capped_as_in_gsplat_and_colour_alone_has_its_gradient(backend):
    inputs = random_inputs(count=1) | {"means": torch.zeros(1, 3), "scales": torch.full((1, 3), 9.0)}
    colors, alphas, _ = rasterization(**inputs | {"opacities": torch.ones(1)}, **SIZE)
    assert alphas.max().item() == pytest.approx(0.999)
    d_colors, d_background = torch.autograd.grad(colors.sum(), [inputs["colors"], inputs["backgrounds"]])
    assert_near(d_colors, alphas.sum().expand(1, 3))
    assert_near(d_background, (1 - alphas).sum().expand(1, 3))


def crowded_features(channels):
    """Pictures and gradients over many ragged tiles, some empty and some with hundreds of Gaussians."""
    inputs = random_inputs((channels,), count=400)
    inputs |= {"scales": inputs["scales"] / 2, "Ks": inputs["Ks"] * torch.tensor([[3], [3], [1]])}
    colors, alphas, meta = rasterization(**inputs, width=150, height=75, near_plane=0.7, absgrad=True)
    slopes = [torch.randn(output.shape) for output in (colors, alphas)]
    gradients = torch.autograd.grad([colors, alphas], list(inputs.values()), slopes)
    return colors, alphas, *gradients, meta["means2d"].absgrad


def assert_features_match_the_reference(channels):
    found = crowded_features(channels)
    with use_backend("reference"):
        expected = crowded_features(channels)
    for ours, theirs in zip(found, expected, strict=True):
        assert_near(ours, theirs, 1e-3)


@pytest.mark.parametrize("channels", [4, 117])
def test_features_match_the_reference(channels, native_backend):
    assert_features_match_the_reference(channels)


def test_no_thread_count_changes_a_bit_of_the_features():
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(crowded_features(21))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("render_mode", ["RGB", "RGB+D"])
def test_features_take_any_strides_and_may_be_edited_in_place(render_mode, backend):
    inputs = random_inputs((10,), cameras=2) | SIZE | {"render_mode": render_mode}

    def results(channels):
        own = {name: inputs[name][..., channels] for name in ("colors", "backgrounds")}
        image = rasterization(**inputs | own)[0]
        image[:, :5] = 0
        loss = image.permute(0, 3, 1, 2)[:, :3].square().sum()
        return image[..., :3], *torch.autograd.grad(loss, [inputs["means"], inputs["colors"]])

    for wide, narrow in zip(results(slice(0, 10, 2)), results(slice(0, 6, 2)), strict=True):
        assert_near(wide, narrow)


def test_alpha_has_its_gradient_without_the_features(backend):
    inputs = random_inputs((5,)) | SIZE
    narrow = inputs | {"colors": inputs["colors"][:, :3], "backgrounds": None}
    found, expected = (
        torch.autograd.grad(rasterization(**each)[1].sum(), inputs["means"])[0] for each in (inputs, narrow)
    )
    assert_near(found, expected)


@pytest.mark.parametrize("own_colors", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_batches_of_cameras_are_their_single_renders_and_meta_has_what_strategies_read(own_colors, packed):
    inputs = random_inputs(batch=(2,), cameras=3)
    if own_colors:
        inputs["colors"] = torch.rand(2, 3, COUNT, 3)
    colors, alphas, meta = rasterization(**inputs, **SIZE, packed=packed, absgrad=True)
    meta["means2d"].retain_grad()
    (colors.square().sum() + alphas.sum()).backward()
    assert (colors.shape, alphas.shape) == ((2, 3, 18, 23, 3), (2, 3, 18, 23, 1)) and colors.is_contiguous()
    assert [meta[key] for key in ("width", "height", "n_batches", "n_cameras", "tile_width")] == [
        23,
        18,
        2,
        3,
        2,
    ]
    for batch, camera in [(0, 1), (1, 0), (1, 2)]:
        single = {name: tensor[batch] for name, tensor in inputs.items()}
        single |= {
            name: single[name][camera, None]
            for name in ("viewmats", "Ks", "backgrounds", "colors")[: 3 + own_colors]
        }
        color, alpha, own = rasterization(**single, **SIZE, packed=False, absgrad=True)
        (slope,) = torch.autograd.grad(color.square().sum() + alpha.sum(), own["means2d"])
        torch.testing.assert_close(colors[batch, camera], color[0])
        rows, kept = (batch, camera), slice(None)
        if packed:
            rows = (meta["batch_ids"] == batch) & (meta["camera_ids"] == camera)
            kept = meta["gaussian_ids"][rows]
            assert torch.equal(kept, own["radii"][0, :, 0].nonzero()[:, 0])
        for key in ("radii", "means2d", "depths", "conics", "opacities"):
            torch.testing.assert_close(meta[key][rows], own[key][0, kept])
        assert_near(meta["means2d"].grad[rows], slope[0, kept])
        assert_near(meta["means2d"].absgrad[rows], own["means2d"].absgrad[0, kept])


def test_render_modes():
    inputs = random_inputs((4, 3)) | SIZE | {"sh_degree": 1}
    found = {
        mode: rasterization(**inputs, render_mode=mode)[0] for mode in ("RGB", "D", "ED", "RGB+D", "RGB+ED")
    }
    torch.testing.assert_close(found["D"], found["ED"] * rasterization(**inputs)[1])
    for depth in ("D", "ED"):
        torch.testing.assert_close(found[f"RGB+{depth}"], torch.cat([found["RGB"], found[depth]], 3))


@pytest.mark.parametrize("render_mode", ["D", "ED"])
def test_depth_needs_no_colours(render_mode):
    inputs = random_inputs() | SIZE | {"render_mode": render_mode}
    depth, _, meta = rasterization(**inputs | {"colors": None}, tile_size=None)
    expected = rasterization(**inputs | {"render_mode": f"RGB+{render_mode}"})[0][..., 3:]
    assert torch.equal(depth, expected) and meta["tile_size"] == 16
    assert_near(*(torch.autograd.grad(each.sum(), inputs["means"])[0] for each in (depth, expected)))


def test_a_batch_may_share_its_harmonics():
    inputs = random_inputs((4, 3), batch=(2,), cameras=2) | SIZE | {"sh_degree": 1}
    shared = inputs.pop("colors")[0]
    found, expected = (rasterization(**inputs, colors=x)[0] for x in (shared, shared.expand(2, -1, -1, -1)))
    assert torch.equal(found, expected)


@pytest.mark.parametrize("render_mode", ["RGB", "RGB+ED", "D"])
@pytest.mark.parametrize("own_background", [False, True])
def test_extra_signals_are_blended_as_colours_are_and_come_in_meta(render_mode, own_background):
    inputs, signals = random_inputs((4, 3), cameras=2) | SIZE, torch.randn(2, COUNT, 2, requires_grad=True)
    behind = torch.rand(2, 2) if own_background else None
    expected = rasterization(**inputs | {"colors": signals, "backgrounds": behind})[0]
    inputs |= {"sh_degree": 1, "render_mode": render_mode}
    plain = rasterization(**inputs)[0]
    if render_mode == "D":
        inputs["backgrounds"] = behind
    elif own_background:
        inputs["backgrounds"] = torch.cat([inputs["backgrounds"], behind], 1)
    image, _, meta = rasterization(**inputs, extra_signals=signals)
    found = meta["render_extra_signals"]
    assert_near(image, plain, 1e-5)
    assert_near(found, expected, 1e-5)
    for leaf in (signals, inputs["means"]):
        assert_near(*(torch.autograd.grad(x.sum(), leaf, retain_graph=True)[0] for x in (found, expected)))


def test_planes_and_the_radius_cull(backend):
    inputs = random_inputs() | SIZE | {"packed": False}
    every = rasterization(**inputs)[2]
    some = rasterization(**inputs, near_plane=0.6, far_plane=1.6, radius_clip=9)[2]
    tests = torch.stack([every["depths"] > 0.6, every["depths"] < 1.6, every["radii"].amax(2) > 9])
    assert tests.all(0).any() and torch.equal(some["radii"], every["radii"] * tests.all(0)[..., None])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize(("row", "degree"), [((4, 3), 1), ((5,), None)])
def test_with_nothing_in_view_there_is_the_background_and_no_gradient(row, degree, packed, count, backend):
    inputs = random_inputs(row, count=count)
    colors, alphas, meta = rasterization(
        **inputs, **SIZE, sh_degree=degree, near_plane=50, packed=packed, absgrad=True
    )
    assert torch.equal(colors, inputs["backgrounds"].expand(1, 18, 23, -1)) and not alphas.any()
    colors.sum().backward()
    assert not inputs["means"].grad.any() and not meta["means2d"].absgrad.any()


@pytest.mark.parametrize("rasterize_mode", ["classic", "antialiased"])
def test_degenerate_gaussians_spoil_no_picture_and_no_gradient(rasterize_mode, backend):
    inputs = random_inputs((4, 3))
    with torch.no_grad():
        inputs["means"][:7] = 0
        inputs["means"][0], inputs["scales"][1], inputs["opacities"][2] = math.nan, math.inf, -1
        inputs["scales"][3], inputs["scales"][4, 0], inputs["scales"][5, 0], inputs["scales"][6] = (
            0,
            0,
            1e3,
            -0.1,
        )
    colors, _, meta = rasterization(**inputs, **SIZE, sh_degree=1, rasterize_mode=rasterize_mode)
    assert meta["gaussian_ids"].min() > 2 and colors.isfinite().all()
    assert all(
        gradient.isfinite().all() for gradient in torch.autograd.grad(colors.sum(), list(inputs.values()))
    )


def test_half_precision_and_autocast_render_in_float32():
    halves = {name: tensor.half() for name, tensor in random_inputs().items()}
    with torch.autocast("cpu"):
        found = rasterization(**halves, **SIZE, rolling_shutter=Shutter.GLOBAL)[0]
    assert torch.equal(found, rasterization(**{name: x.float() for name, x in halves.items()}, **SIZE)[0])


@pytest.mark.emulated
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("row", "degree"), [((4, 3), 1), ((5,), None)])
def test_on_a_gpu_no_devices_are_mixed(row, degree, packed):
    options = SIZE | {"sh_degree": degree, "packed": packed, "absgrad": True, "render_mode": "RGB+ED"}
    inputs = {name: tensor.detach() for name, tensor in random_inputs(row, cameras=2).items()}
    with pretend_gpu():
        found = rasterization(**{name: tensor.to("cuda") for name, tensor in inputs.items()}, **options)[0]
        assert found.is_cuda
    assert_near(found, rasterization(**inputs, **options)[0])


UNSUPPORTED = dict.fromkeys(["sparse_grad", "distributed", "with_ut", "with_eval3d"], True)
UNSUPPORTED |= dict.fromkeys(["covars", "viewmats_rs", "radial_coeffs", "tangential_coeffs"], torch.ones(1))
UNSUPPORTED |= {
    "thin_prism_coeffs": torch.ones(1),
    "ftheta_coeffs": (),
    "camera_model": "ortho",
    "sh_degree": 4,
}
UNSUPPORTED |= {"rolling_shutter": Shutter.ROLLING_TOP_TO_BOTTOM, "render_mode": "RGB-Ed"}
UNSUPPORTED |= {"return_normals": True, "global_z_order": False, "extra_signals_sh_degree": 0}
UNSUPPORTED |= dict.fromkeys(
    ["rays", "lidar_coeffs", "external_distortion_coeffs", "ut_params", "renderer_config"], object()
)
WRONG = {name: tensor[..., :-1] for name, tensor in random_inputs().items() if name != "colors"}
WRONG |= {
    "colors": torch.ones(2, COUNT, 3),
    "render_mode": "rgb",
    "rasterize_mode": "x",
    "width": 0,
    "eps2d": -1,
}


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *((name, value, NotImplementedError) for name, value in UNSUPPORTED.items()),
        *((name, value, ValueError) for name, value in WRONG.items()),
        ("viewmats", torch.zeros(1, 4, 4), ValueError),
        ("camera_model", "lidar", NotImplementedError),
        ("colors", None, ValueError),
        ("extra_signals", torch.ones(COUNT + 1, 2), ValueError),
        ("tile_size", 0, ValueError),
        ("quats", None, TypeError),
        ("opacities", TwoTensor(torch.ones(COUNT), torch.ones(COUNT)), TypeError),
    ],
)
def test_an_argument_that_cannot_be_taken_is_named(name, value, error):
    with pytest.raises(error, match=name):
        rasterization(**random_inputs() | SIZE | {name: value})


def test_too_few_harmonics_are_refused():
    with pytest.raises(ValueError, match="sh_degree=2 needs 9"):
        rasterization(**random_inputs((4, 3)), **SIZE, sh_degree=2)


def test_rasterize_refuses_a_subclass_too():
    with pytest.raises(TypeError, match="means is a TwoTensor"):
        rasterize(random_cloud(3).map(lambda tensor: TwoTensor(tensor, tensor.clone())), small_camera())
