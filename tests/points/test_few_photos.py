import copy
from dataclasses import replace

import pytest
import torch

from recon.background.dome import PhotoDome
from recon.data.camera import Camera
from recon.data.scene import Photo, Points, Scene, View
from recon.field.protocol import Job
from recon.learning.few_photos import Coverage, are_few
from recon.points import PointLearner, PointSettings
from recon.points import splats as s
from recon.points.dropout import Dropout, drop
from recon.points.parts import Parts
from recon.points.strategy import DefaultStrategy
from tests.field.scenes import WHITE, fit
from tests.matching.lane import lane_view
from tests.matching.yard import yard_scene, yard_view
from tests.points.clouds import random_cloud
from tests.training.support import differences


def yard_learner(positions, state=None, most=800):
    job = Job(replace(yard_scene(size=32), points=Points(positions)), steps=60)
    parts = Parts(strategy=DefaultStrategy(interval=3), dome=PhotoDome(least_budget=800))
    return PointLearner(PointSettings(max_points=most), job, state, parts)


@pytest.mark.parametrize(
    ("angles", "expected"),
    [
        (range(0, 360, 30), 1),
        (range(0, 30, 10), 1),
        (range(0, 24, 2), 0),
        (range(0, 14, 2), 0),
        (range(0, 360, 10), 0),
    ],
)
def test_photos_are_scarce_if_they_are_few_and_have_little_company(angles, expected):
    assert (Coverage.of(yard_scene(angles, size=4).train).scarcity == expected).all()


def test_photos_are_scarce_only_in_the_part_of_a_capture_that_has_few():
    yard, walk = yard_scene(range(0, 360, 9), size=4).train, [lane_view(10 + n, 4) for n in range(50)]
    scarcity = Coverage.of(yard + walk).scarcity
    assert (scarcity[: len(yard)] == 0).all() and (scarcity[len(yard) :] == 1).all()
    assert are_few(walk) and not are_few(yard)


@pytest.mark.parametrize("stops", [3, 60])
def test_a_flight_shows_the_colour_of_the_nearest_ground_past_its_photos(stops):
    def above(x, color=(0, 0, 0)):
        camera = Camera.look_at((x, 0, 1), (x, 0, 0), (0, 1, 0), 16, 16, 60)
        return View.from_photo(
            str(x), camera, Photo(torch.tensor(color).byte().expand(16, 16, 3)), (0.9, 1.1)
        )

    places = torch.linspace(-stops / 2, stops / 2, stops + 1).tolist()
    views = [above(x, (255, 0, 0) if x < 0 else (0, 0, 255)) for x in places]
    job = Job(Scene(views, points=Points(torch.zeros(4, 3))), steps=60)
    field = PointLearner(PointSettings(max_points=4000), job).field
    for x, color in ((places[0] - 0.3, (1.0, 0, 0)), (places[-1] + 0.3, (0, 0, 1.0))):
        assert (field.render(above(x).camera, WHITE).color - torch.tensor(color)).abs().mean() < 0.05
    assert field.primitives < 500 and field.gaussians.means[:, 2].sort().values[-5] < -1


def test_dropout_keeps_each_splats_mean_opacity_and_differs_by_batch(backend):
    splats = torch.ones(500, s.SPLAT_SIZE)
    splats[:, s.LOG_OPACITY], splats[0, s.REACH_X :] = -2, 0
    tables = splats.repeat(200, 1, 1)
    for number, table in enumerate(tables):
        drop(table, Dropout.of_batch(0, number, 0.4))
    kept = tables[..., s.REACH_X] > 0
    opacities = (kept * tables[..., s.LOG_OPACITY].exp2()).mean(0)
    assert opacities[0] == 0 and (opacities[1:] - 0.25).abs().max() < 0.06
    assert (kept[:, 1:-1] & kept[:, 2:]).float().mean() == pytest.approx(0.6**2, abs=0.04)


def test_a_view_past_the_photos_shows_their_colours_and_no_hole():
    rendering = yard_learner(random_cloud(50, spread=0.1).means).field.render(yard_view(100).camera, WHITE)
    (red, _, blue), ground = rendering.color[0, 0], rendering.color[-1, 0]
    assert rendering.alpha.min() > 0.99 and blue > red + 0.2 and ground.std() < 0.01 and ground.max() < 0.7


def test_the_dome_counts_towards_the_budget_and_survives_a_resume():
    positions = random_cloud(300, spread=0.1).means
    first = yard_learner(positions)
    fit(first, 5)
    second = yard_learner(positions, copy.deepcopy(first.state_dict()))
    for step in range(5, 12):
        for learner in (first, second):
            learner.step(step, step / 16)
    assert not differences(first.state_dict(), second.state_dict())
    assert first.field.primitives <= 800 and (first.field.gaussians.means.norm(dim=1) > 15).sum() == 400


def test_near_gaussians_neither_stay_in_the_sky_nor_reach_into_it():
    ball, above = random_cloud(50).means.clamp(-1, 1) / 100, torch.tensor([0.0, 0, 0.45])
    learner = yard_learner(torch.cat([0.4 * above + ball, above + ball]), most=4000)
    for step in range(4):
        learner.step(step, 0.0)
    learner.cloud.gaussians.log_scales[:] = 0
    learner.step(4, 0.0)
    gaussians = learner.field.gaussians
    assert (gaussians.means - above).norm(dim=1).min() > 0.2
    assert gaussians.log_scales[gaussians.means.norm(dim=1) < 0.25].exp().max() < 0.12
