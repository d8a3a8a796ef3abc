from dataclasses import replace

import pytest
import torch

from recon.data.camera import Lens
from recon.data.scene import Photo, Points, Scene, View
from recon.field.protocol import Job
from recon.init.model import DENSE_FROM
from recon.init.search import dense_points
from recon.matching.images import stereo_image
from recon.matching.points import matched_points
from recon.matching.recipe import Recipe
from recon.matching.sky import sky_of
from tests.matching.lane import WALL, lane_view
from tests.matching.yard import GROUND, RADIUS, surface_distances, yard_scene, yard_view


def with_photos(scene, change):
    return Scene(
        [View.from_photo(view.name, view.camera, change(view.photo().pixels)) for view in scene.train]
    )


@pytest.mark.parametrize(
    "lens", [Lens(), Lens("opencv", (-0.25,)), Lens("fisheye")], ids=lambda lens: lens.kind
)
def test_matched_points_lie_on_the_ball_and_the_ground(lens):
    positions = matched_points(yard_scene(lens=lens), 64, Recipe()).positions
    assert surface_distances(positions).median() < 0.01 and surface_distances(positions).quantile(0.9) < 0.05
    on_ball = (positions[:, 2] > GROUND + 0.05).sum()
    assert on_ball > 1000 and len(positions) - on_ball > 2000


def test_a_walk_finds_the_walls_beside_it_and_hangs_no_cloud_in_the_way():
    lane = Scene([lane_view(3 + 0.25 * n, 48) for n in range(4)])

    def on_walls(recipe):
        positions = matched_points(lane, 48, recipe).positions
        assert positions[:, 0].max() < 8
        return ((positions[:, 1].abs() - WALL).abs() < 0.02).sum()

    assert on_walls(Recipe()) > 1.1 * on_walls(Recipe(least_ahead=2)) > 500


def test_ignored_pixels_give_no_points_and_no_colours():
    def striped(value):
        def change(pixels):
            pixels, ignore = pixels.clone(), torch.zeros(64, 64, dtype=torch.bool)
            pixels[40:48], ignore[40:48] = value, True
            return Photo(pixels, ignore)

        return matched_points(with_photos(yard_scene(), change), 48, Recipe())

    dark, bright = striped(0), striped(255)
    assert torch.equal(dark.positions, bright.positions) and torch.equal(dark.colors, bright.colors)


def test_an_object_with_alpha_gives_points_on_itself_alone():
    def cut_out(pixels):
        inside = (yard_view(0).camera.pixel_centres() - 32).norm(dim=2, keepdim=True) < 14
        return Photo(torch.cat([pixels, 255 * inside.byte()], 2))

    radii = matched_points(with_photos(yard_scene(), cut_out), 64, Recipe()).positions.norm(dim=1)
    assert len(radii) > 1000 and (radii - RADIUS).abs().quantile(0.95) < 0.03


@pytest.mark.parametrize("fault", ["unrelated", "transparent", "one spot"])
def test_photos_that_tell_no_depth_give_no_points(fault):
    generator = torch.Generator().manual_seed(0)
    scene = {
        "unrelated": with_photos(
            yard_scene(), lambda pixels: Photo(pixels.clone().random_(generator=generator))
        ),
        "transparent": with_photos(yard_scene(), lambda _: Photo(torch.zeros(64, 64, 4, dtype=torch.uint8))),
        "one spot": yard_scene((0, 0, 0)),
    }[fault]
    assert matched_points(scene, 48, Recipe()) is None


def test_blue_is_sky_and_a_beige_wall_is_not():
    up = torch.tensor([0.0, 0, 1])
    sky = sky_of(stereo_image(yard_view(0), 64), up)
    assert sky[:10].all() and not sky[19:, 30:34].any() and not sky[28:].any()
    assert not sky_of(stereo_image(yard_view(0, sky=(0.9, 0.8, 0.7)), 64), up).any()


def test_only_few_photos_in_a_long_enough_run_are_matched():
    own = Points(torch.zeros(5, 3))
    few, many = (replace(yard_scene(range(0, 10 * count, 10)), points=own) for count in (3, 32))
    points = dense_points(Job(few, steps=100))
    assert len(points) > 1000 and torch.equal(points.positions[:5], own.positions)
    assert dense_points(Job(few, steps=10)) is own and dense_points(Job(many, steps=2000)) is own


def test_photos_close_together_are_matched_only_if_they_are_a_handful_with_no_points():
    own, handful, more = Points(torch.zeros(5, 3)), yard_scene(range(0, 24, 3)), yard_scene(range(0, 26, 2))
    assert len(dense_points(Job(handful, steps=300))) > 1000
    assert dense_points(Job(replace(handful, points=own), steps=300)) is own
    assert dense_points(Job(more, steps=300)) is None


def test_a_few_stray_photos_are_matched_beside_a_model_and_never_in_its_place():
    scene = Scene(yard_scene(range(0, 360, 9), size=8).train + [lane_view(9 + n / 4, 32) for n in range(4)])
    assert dense_points(Job(scene, steps=2000)) is None
    added = dense_points(Job(replace(scene, points=Points(torch.zeros(5, 3))), steps=2000)).positions[5:]
    assert len(added) > 500 and added[:, 0].min() > 9


def test_a_dense_cloud_loses_its_doubtful_points_and_equal_ones_alike():
    count = DENSE_FROM
    places = torch.arange(count)[:, None].expand(-1, 3) / count

    def kept(confidence):
        scene = replace(yard_scene(), points=Points(places, confidence=confidence))
        return dense_points(Job(scene, steps=10)).positions[:, 0]

    assert (kept(1 + 20 * places[:, 0]) < 0.2).float().mean() < 0.001
    assert (kept(torch.ones(count)) < 0.2).float().mean() == pytest.approx(0.2, abs=0.02)
