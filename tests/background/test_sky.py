"""An object on a shaded sheet of paper."""

import torch

from recon.background.model import background_kind
from recon.background.sky import fitted_sky, sky_colors
from recon.data.scene import Photo, Scene, View
from recon.training.metrics import psnr
from recon.voxel.pixels import PixelPool, RaySampling
from tests.calibration.captures import sound_scene
from tests.field.scenes import WHITE, ball_view, fit


def paper(directions):
    return torch.tensor([0.5, 0.45, 0.6]) * (
        1 + 0.3 * torch.nn.functional.normalize(directions, dim=-1)[..., 2:]
    )


def on_paper(view):
    pixels = (255 * view.photo().composite(paper(view.camera.rays()[1]))).round().byte()
    return View.from_photo(view.name, view.camera, Photo(pixels))


SCENE = Scene([on_paper(ball_view(index)) for index in range(12)])


def test_paper_is_a_sky_and_a_speckled_floor_is_not():
    assert (background_kind(SCENE, WHITE), background_kind(sound_scene(), WHITE)) == ("sky", "none")


def test_drawn_rays_have_the_sky_behind_them(backend):
    sky = fitted_sky(SCENE.train)
    rays = PixelPool(SCENE.train, range(12), torch.device("cpu"), RaySampling()).draw(200, 0, sky)
    torch.testing.assert_close(rays.background, sky_colors(sky, rays.directions))
    torch.testing.assert_close(rays.background, paper(rays.directions), atol=0.01, rtol=0)


def test_the_paper_goes_far_away_and_is_stored_with_the_field(learner_for):
    field, view = fit(learner_for(SCENE), 200), ball_view(40.5)
    rendering = type(field).from_state(field.state_dict(), torch.device("cpu")).render(view.camera, WHITE)
    around = torch.max_pool2d(view.photo().pixels[None, ..., 3].float(), 5, 1, 2)[0] == 0
    assert psnr(rendering.color, on_paper(view).photo().composite(WHITE), ~around) > 33
    is_near = (rendering.alpha > 0.1) & (rendering.depth < 5)
    assert is_near[around].float().mean() < 0.1
