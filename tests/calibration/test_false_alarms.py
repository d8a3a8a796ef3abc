"""Sound captures that look faulty."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from recon.calibration.optics import LOG_GAIN
from recon.calibration.settings import RefineSettings
from recon.calibration.survey import survey
from recon.data.camera import Camera
from recon.data.scene import Photo, Scene, View
from recon.field.protocol import Job
from tests.calibration.captures import FLOOR, color_at, shrink_survey, sound_scene, surface, with_photos

GAINS = np.exp(0.2 * np.sin(2.9 * np.arange(16)))


@pytest.fixture(autouse=True)
def short_sketches(monkeypatch):
    shrink_survey(monkeypatch)


def surveyed(scene, **choices):
    return survey(Job(scene, steps=3000), RefineSettings(**choices))


def is_left_alone(scene):
    return surveyed(scene).applied(scene) is scene


@pytest.mark.parametrize("tile", [0.04, 0.07, 0.12])
def test_tiles_that_match_their_neighbours_move_no_camera(tile):
    assert is_left_alone(with_photos(sound_scene(), lambda n, camera, _: 255 * tiled(surface(camera), tile)))


def tiled(places, tile):
    return color_at(0.1 * (places * (2 * torch.pi / tile)).sin())


def corridor(count, step):
    """A walk between speckled walls, past a red post so near that it looms in one photo."""
    views = []
    for n in range(count):
        place = np.array([step * n, 0.02 * np.sin(n), 0.02 * np.cos(3 * n)])
        camera = Camera.look_at(place, place + np.array([1, 0, 0]), (0, 0, 1), 96, 72, 60)
        origins, directions = camera.rays()
        depths = ((0.5 * directions.sign() - origins) / directions)[..., 1:].amin(2, keepdim=True)
        color = color_at(0.5 * (origins + depths * directions)).lerp(
            torch.tensor(0.45), (depths / 6).clamp(max=1)
        )
        to_post = (step * (count - 3) + 0.12 - origins[..., :1]) / directions[..., :1]
        at_post = origins + to_post * directions
        on_post = (to_post[..., 0] > 0) & ((at_post[..., 1] - 0.06).abs() < 0.04) & (at_post[..., 2] < 0)
        color[on_post] = torch.tensor([0.9, 0.1, 0.1])
        views.append(View.from_photo(str(n), camera, Photo((255 * color).round().clamp(0, 255).byte())))
    return Scene(views)


def test_a_long_walk_past_something_near_is_left_alone():
    scene = corridor(40, 0.15)
    assert (scene.train[-3].photo().pixels[..., 0] > 220).float().mean() > 0.05
    assert is_left_alone(scene)


def test_what_too_few_other_photos_frame_is_never_left_out():
    def with_painting(number, camera, pixels):
        pixels[30:60, 30:60] = 250 if number == 0 else pixels[30:60, 30:60]
        return pixels

    scene = with_photos(sound_scene(), with_painting)
    assert surveyed(scene, outliers=True).outliers.keys() == {"photo 0"}
    assert not surveyed(replace(scene, train=scene.train[:3]), outliers=True).outliers


def cut_out(backdrop):
    """The light on the ball changes from photo to photo, and the backdrop does not."""

    def edit(number, camera, pixels):
        return torch.where(surface(camera)[..., 2:] > FLOOR + 1e-4, GAINS[number] * pixels, backdrop)

    return with_photos(sound_scene(), edit)


def test_a_turntables_changing_light_is_no_exposure():
    assert not surveyed(cut_out(150)).rows
    assert surveyed(cut_out(150), exposure=True).row("photo 1")[LOG_GAIN].any()


def test_a_cut_out_on_white_stays_on_white():
    scene = cut_out(255)
    for view, given in zip(surveyed(scene, exposure=True).applied(scene).train, scene.train, strict=True):
        photo = view.photo()
        assert photo.ignore is None and (photo.pixels[given.photo().pixels == 255] == 255).all()
