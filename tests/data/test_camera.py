import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recon.data import Camera, Lens
from recon.data.formats.colmap_model import PARAMETERS, unposed_camera
from recon.errors import InputError
from tests.data.captures import import_pycolmap, ring

quick = settings(derandomize=True, max_examples=30, deadline=None, database=None)
radial, tangential = st.floats(-0.08, 0.08), st.floats(-0.01, 0.01)
lenses = st.one_of(
    st.just(Lens()),
    st.builds(Lens, st.just("opencv"), st.tuples(radial, radial, tangential, tangential, *[radial] * 4)),
    st.builds(Lens, st.just("fisheye"), st.tuples(*[radial] * 4)),
)
cameras = st.builds(
    lambda posed, lens, fx, fy, cx, cy: replace(posed, lens=lens, fx=fx, fy=fy, cx=cx, cy=cy),
    st.sampled_from(ring(7)),
    lenses,
    *[st.floats(20, 50)] * 2,
    *[st.floats(4, 10)] * 2,
)


def at_origin(lens, size=200, focal=100):
    return Camera(size, size, focal, focal, size / 2, size / 2, np.eye(4), lens)


@quick
@given(cameras, st.floats(0.5, 20))
def test_rays_project_back_to_their_pixel_centres(camera, depth):
    origins, directions = camera.rays()
    pixels, depths = camera.project((origins + depth * directions).reshape(-1, 3))
    expected = torch.tensor([[x + 0.5, y + 0.5] for y in range(12) for x in range(16)])
    torch.testing.assert_close(pixels, expected, atol=2e-3, rtol=0)
    torch.testing.assert_close(depths, torch.full_like(depths, depth))


@quick
@given(cameras)
def test_a_crop_has_the_same_rays_as_that_part_of_the_whole(camera):
    torch.testing.assert_close(camera.cropped(11, 1, 5, 3).rays()[1], camera.rays()[1][1:4, 11:16])


@quick
@given(cameras)
def test_resizing_scales_each_axis(camera):
    torch.testing.assert_close(camera.resized(48, 60).rays()[1][2::5, 1::3], camera.rays()[1])


@quick
@given(cameras)
def test_a_camera_survives_plain_values(camera):
    restored = Camera.from_dict(json.loads(json.dumps(camera.to_dict())))
    assert restored.intrinsics == camera.intrinsics
    np.testing.assert_allclose(restored.camera_from_world @ camera.world_from_camera, np.eye(4), atol=1e-12)


@pytest.mark.parametrize("model", [model for model in PARAMETERS if model != "EQUIRECTANGULAR"])
def test_each_lens_model_agrees_with_colmap(model):
    values = {"f": 90, "fx": 90, "fy": 95, "cx": 52, "cy": 31, "p1": 0.004, "p2": -0.007}
    values |= {"k1": -0.12, "k2": 0.05, "k3": 0.02, "k4": 0.03, "k5": -0.01, "k6": 0.004}
    parameters = [values[name] for name in PARAMETERS[model].split()]
    theirs = import_pycolmap().Camera(model=model, width=100, height=70, params=parameters)
    ours = unposed_camera(model, 100, 70, parameters)
    points = np.random.default_rng(0).uniform([-1, -1, 2], [1, 1, 3], (50, 3))
    pixels = theirs.img_from_cam(points)
    np.testing.assert_allclose(ours.project(torch.tensor(points))[0], pixels, atol=1e-9)
    np.testing.assert_allclose(ours.directions(torch.tensor(pixels)), points / points[:, 2:], atol=1e-6)


def test_a_fisheye_ray_at_45_degrees():
    pixels, _ = at_origin(Lens("fisheye")).project(torch.tensor([[1.0, 0.0, 1.0]]))
    assert pixels[0].tolist() == pytest.approx([100 + 78.54, 100], abs=0.005)


@pytest.mark.parametrize("lens", [Lens("fisheye", (0.1, -0.02)), Lens("opencv", (0.1, 0.02, 0.01, -0.01))])
def test_distortion_has_true_gradients_at_the_centre_too(lens):
    xy = torch.tensor([[0, 0], [0.01, 0], [0.3, -0.6]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lens.distort, xy)


def test_zero_coefficients_are_a_pinhole_unless_fisheye():
    assert Lens("opencv", (0, 0)) == Lens()
    assert Lens("fisheye").kind == "fisheye"
    assert Lens("opencv", (0.1,)).coefficients == (0.1, 0, 0, 0, 0, 0, 0, 0)


def test_points_far_off_axis_do_not_fold_back_into_the_picture():
    camera = at_origin(Lens("opencv", (-0.1,)))
    assert camera.lens.max_radius == pytest.approx(math.sqrt(1 / 0.3), rel=1e-2)
    pixels, _ = camera.project(torch.tensor([[math.sqrt(10), 0.0, 1.0]]))  # the polynomial is 0 here
    assert pixels[0, 0] > camera.width


@pytest.mark.parametrize("lens", [Lens("fisheye"), Lens("opencv", (-0.3, 0, 0.01))])
def test_pixels_beyond_the_lens_have_finite_rays_and_are_known(lens):
    camera = at_origin(lens, size=40, focal=10)
    assert camera.rays()[1].isfinite().all()
    assert camera.covers(torch.tensor([[0.5, 0.5], [22.0, 22.0]])).tolist() == [False, True]


def test_look_at_puts_the_target_in_the_middle_and_up_at_the_top():
    camera = Camera.look_at((0, -2, 0), (0, 0, 0), (0, 0, 1), 40, 20, 90)
    pixels, depths = camera.project(torch.tensor([[0.0, 0, 0], [0, 0, 2], [2, 0, 0]]))
    torch.testing.assert_close(pixels, torch.tensor([[20.0, 10], [20, 0], [30, 10]]))
    assert depths.tolist() == [2, 2, 2]
    above = Camera.look_at((0, 0, 3), (0, 0, 0), (0, 0, 1), 4, 4, 50)
    assert above.world_from_camera[:3, 2].tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    "change",
    [
        {"width": 0},
        {"width": 2.5},
        {"width": 10**6, "height": 10**6},
        {"fx": math.nan},
        {"cx": "left"},
        {"world_from_camera": np.zeros((4, 4)).tolist()},
        {"world_from_camera": [1, 2]},
        {"lens": {"kind": "zoom"}},
        {"lens": {"kind": "fisheye", "coefficients": [0] * 5}},
        {"lens": 3},
        {"colour": 1},
    ],
)
def test_a_damaged_stored_camera_is_refused(change):
    with pytest.raises(InputError, match="stored camera"):
        Camera.from_dict({**ring()[0].to_dict(), **change})
