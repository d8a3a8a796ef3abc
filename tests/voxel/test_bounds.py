from dataclasses import replace

import pytest
import torch

from recon.data.camera import Camera, Lens
from recon.data.scene import Photo, Scene, View
from recon.voxel import VoxelSettings
from recon.voxel.bounds import find_space
from recon.voxel.pixels import PixelPool, RaySampling
from tests.field.scenes import ball_scene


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


WALK = Scene(
    [opaque(Camera.look_at((y, y, 0), (y + 1, y + 1, 0), (0, 0, 1), 24, 16, 40)) for y in range(-4, 4)]
)


@pytest.mark.parametrize(
    "scene", [SCENES["unbounded"], SCENES["forward"], WALK], ids=["orbit", "wall", "walk"]
)
def test_one_kind_of_space_holds_the_cameras_in_its_box(scene):
    space = find_space(scene, VoxelSettings(), True, 24)
    positions = torch.tensor([[*view.camera.position, 1] for view in scene.train])
    assert space.kind == "unbounded" and (positions @ space.frame.T).abs().max() < 1 + 1e-9


def test_a_walk_has_a_narrow_box_along_its_way():
    assert sorted(find_space(WALK, VoxelSettings(), True, 48).size) == [6, 6, 36]


def test_an_object_has_only_a_box_around_itself():
    space = find_space(SCENES["bounded"], VoxelSettings(), False, 16)
    assert space.kind == "bounded" and space.frame[0, 0] > 1 and not space.frame[:3, 3].any()


def test_settings_override_the_bounds_found_in_the_inputs_units():
    scene = replace(
        SCENES["bounded"], transform=replace(SCENES["bounded"].transform, centre=(10, 0, 0), scale=0.5)
    )
    settings = VoxelSettings(kind="unbounded", bounds=((9, -1, -1), (12, 1, 1)), near=1, far=8)
    space = find_space(scene, settings, False, 16)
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
