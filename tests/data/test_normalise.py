import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from recon.data import Camera, Points
from recon.data.covering import covering
from recon.data.normalise import estimate_up, fit_transform, middle_depth, ranges_in_view
from recon.points.lens import NEAR
from tests.data import captures
from tests.data.flights import flight, turned

ANY_FRAME = Rotation.from_euler("xyz", [70, 25, -40], degrees=True).as_matrix()


def degrees_between(one, other):
    return math.degrees(math.acos(min(one @ other, 1)))


def test_the_unit_of_a_long_flight_follows_its_height(tmp_path):
    captures.write_transforms(tmp_path, flight(1, 25, step=2, height=40))
    ground = np.random.default_rng(0).uniform([-30, -1000, 0], [30, 1000, 0], (2000, 3))
    (tmp_path / "a.ply").write_bytes(captures.ply_bytes(captures.xyz(ground)))
    scene = captures.load(tmp_path, points=tmp_path / "a.ply")
    assert 40 * scene.transform.scale == pytest.approx(1 / 1.5)


def test_an_orbit_keeps_its_cameras_at_a_distance_of_one():
    cameras = captures.ring(12)
    radius = 1 / fit_transform(cameras, []).scale
    assert 1 / fit_transform(cameras, [(0.6 * radius, 4 * radius)] * 12).scale == pytest.approx(radius)


def test_a_turn_on_the_spot_takes_its_unit_from_the_walls():
    ways = [np.array([math.cos(angle), math.sin(angle), 0]) for angle in np.arange(12) * math.pi / 6]
    cameras = [Camera.look_at(0.05 * way, way, (0, 0, 1), 16, 12, 40) for way in ways]
    assert 4 * fit_transform(cameras, [(4, 4)] * 12).scale == pytest.approx(2)


def test_close_ups_stay_beyond_the_near_plane_but_two_stray_depths_change_nothing():
    cameras, high, close = flight(1, 50, height=100), [(100, 100)], [(1, 1)]
    assert fit_transform(cameras, 45 * high + 5 * close).scale > 4 * NEAR
    assert fit_transform(cameras, 48 * high + 2 * close).scale == fit_transform(cameras, 50 * high).scale


def test_the_far_end_of_a_street_does_not_outvote_what_is_near():
    cameras = [
        Camera.look_at((x, 0, 1.5), (x + 1, 0, 1.5), (0, 0, 1), 16, 12, 50) for x in range(0, 3000, 23)
    ]
    ground = np.random.default_rng(0).uniform([0, -4, 0], [3000, 4, 0], (10_000, 3))
    ranges = ranges_in_view(cameras, Points(torch.from_numpy(ground)))
    assert 4 < np.median([middle_depth(bounds) for bounds in ranges if bounds]) < 10


@pytest.mark.parametrize("pitch", [90, 70, 45])
@pytest.mark.parametrize("headings", [(0,), (90,), (0, 180), (0, 0, 0, 0, 180), (0, 90), (0, 70, 200, 310)])
def test_a_flight_is_level_in_any_frame(pitch, headings):
    cameras = turned(flight(5, 6, pitch=pitch, headings=headings, wobble=1), ANY_FRAME)
    assert degrees_between(estimate_up(cameras, [(1, 1.4)]), ANY_FRAME[:, 2]) < 2


@pytest.mark.parametrize("pitch", [90, 45])
@pytest.mark.parametrize(("heading", "frame"), [(0, ANY_FRAME), (90, np.eye(3))])
def test_a_single_line_is_level(pitch, heading, frame):
    cameras = turned(flight(1, 30, pitch=pitch, headings=(heading,), wobble=1), frame)
    assert degrees_between(estimate_up(cameras, [(1, 1.4)]), frame[:, 2]) < 2


@pytest.mark.parametrize("on_their_side", [0, 3])
def test_photos_of_a_wall_are_no_flight(on_their_side):
    cameras = flight(5, 6, step=0.05, wobble=2)  # y is up, as in OpenGL
    for number in range(on_their_side):
        pose = cameras[number].world_from_camera[:, [1, 0, 2, 3]] * [1, -1, 1, 1]
        cameras[number] = replace(cameras[number], world_from_camera=pose)
    assert degrees_between(estimate_up(cameras, [(1, 1.4)]), np.array([0, 1, 0])) < 30


def test_a_drone_that_scans_a_facade_keeps_the_surveys_vertical():
    cameras = turned(flight(5, 6), Rotation.from_euler("x", 90, degrees=True).as_matrix())
    assert degrees_between(estimate_up(cameras, [(1, 1)]), np.array([0, 0, 1])) < 1


@pytest.mark.parametrize("times", [1, 3])
def test_a_sample_shows_all_the_ground_with_far_fewer_than_all_views(times):
    cameras = flight(40, 40, step=0.08)
    chosen = covering(cameras, np.ones(1600), [0, 800], times)
    ground = torch.tensor(np.array([camera.position * [1, 1, 0] for camera in cameras]))
    views = sum(cameras[number].contains(cameras[number].project(ground)[0]).int() for number in chosen)
    assert views.min() >= times and len(chosen) < 150 * times


def test_a_sample_of_an_orbit_gains_only_the_close_ups_and_no_blind_views():
    cameras = captures.ring(24)
    depths = np.full(24, 1 / fit_transform(cameras, []).scale)
    assert covering(cameras, depths, [0, 8, 16]) == [0, 8, 16]
    depths[[3, 5]] *= [0.1, np.nan]
    assert covering(cameras, depths, [0, 8, 16]) == [0, 3, 8, 16]
