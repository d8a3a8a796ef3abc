from dataclasses import replace

import pytest
import torch

from recon.data.camera import Camera, Lens
from recon.data.scene import Photo, Scene, View
from recon.voxel import VoxelSettings
from recon.voxel.bounds import find_space
from recon.voxel.pixels import PixelPool, RaySampling
from tests.field.scenes import WHITE, ball_scene


def opaque(camera):
    """Red and green give each pixel's column and row. Blue is striped, so that it is no sky."""
    pixels = torch.nn.functional.pad(camera.pixel_centres().byte(), (0, 1))
    pixels[..., 2] = (pixels[..., 0] + pixels[..., 1]) % 2 * 255
    return View.from_photo("photo", camera, Photo(pixels), depth_range=(0.5, 4.0))


SCENES = {
    "bounded": ball_scene(6),
    "unbounded": Scene([opaque(view.camera) for view in ball_scene(6).train]),
    "forward": Scene(
        [opaque(Camera.look_at((x, -1, x * x), (x / 2, 0, 0), (0, 0, 1), 24, 16, 40)) for x in (-0.2, 0, 0.2)]
    ),
}


@pytest.mark.parametrize("kind", SCENES)
def test_the_kind_is_found_and_the_grid_holds_the_centre(kind):
    space = find_space(SCENES[kind], VoxelSettings(), WHITE, 16)
    assert space.kind == kind
    assert (space.frame[:3, 3] / space.frame[3, 3]).abs().max() < 1


def test_a_walk_that_looks_ahead_is_not_forward_facing():
    cameras = [Camera.look_at((0, y, 0), (0, y + 1, 0), (0, 0, 1), 24, 16, 40) for y in (-2, -1, 0, 1)]
    assert find_space(Scene(list(map(opaque, cameras))), VoxelSettings(), WHITE, 16).kind == "unbounded"


def test_settings_override_the_bounds_found_in_the_inputs_units():
    scene = replace(
        SCENES["bounded"], transform=replace(SCENES["bounded"].transform, centre=(10, 0, 0), scale=0.5)
    )
    settings = VoxelSettings(kind="unbounded", bounds=((9, -1, -1), (12, 1, 1)), near=1, far=8)
    space = find_space(scene, settings, WHITE, 16)
    assert (space.kind, space.near, space.far) == ("unbounded", 0.5, 4)
    assert (space.frame @ torch.tensor([1, 0.5, -0.5, 1]).double()).tolist() == pytest.approx([1, 1, -1, 1])


@pytest.mark.parametrize("lens", [Lens(), Lens("fisheye", (0.1, 0, 0, 0))], ids=lambda lens: lens.kind)
def test_drawn_rays_go_through_their_pixels(backend, lens):
    camera = replace(Camera.look_at((1, 2, 3), (0, 0, 0), (0, 0, 1), 253, 203, 50), lens=lens, cx=100.0)
    pool = PixelPool(
        [ball_scene(1).train[0], opaque(camera)], range(1, 2), torch.device("cpu"), RaySampling()
    )
    batch = pool.draw(500, 0, torch.ones(3))
    real = batch.weights > 0
    pixels, depths = camera.project((batch.origins + batch.directions)[real])
    assert 400 < real.sum() < 500 and (batch.views == 1).all()
    torch.testing.assert_close(batch.pixels[real], 255 * batch.colors[real, :2] + 0.5)
    torch.testing.assert_close(pixels, 255 * batch.colors[real, :2] + 0.5, atol=0.15, rtol=0)
    torch.testing.assert_close(depths, torch.ones_like(depths))
