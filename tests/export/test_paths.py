import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recon.cli import main
from recon.cli.source import Source
from recon.data import Camera, Similarity
from recon.errors import InputError
from recon.export.nerfstudio import input_from_nerfstudio, read_camera_path
from recon.export.paths import Framing, Tour, is_route, orbit, retimed
from tests.data.flights import flight
from tests.export.helpers import UP, asset_of, blobs, ring

FRAMING = Framing(40, 30, 50)


def columns(cameras):
    """The right, down and forward axes and the positions."""
    return np.array([camera.world_from_camera[:3] for camera in cameras]).transpose(2, 0, 1)


def test_an_orbit_circles_upright_where_the_cameras_were():
    cameras = ring(9)
    right, down, forward, positions = columns(orbit(cameras, UP, FRAMING, 36))
    np.testing.assert_allclose(positions[::4], columns(cameras)[3], atol=1e-9)
    np.testing.assert_allclose(forward, -positions, atol=1e-9)
    assert np.abs(right @ UP).max() < 1e-9 and (down @ UP).max() < 0


def test_an_orbit_of_a_capture_from_one_side_stays_on_that_side():
    cameras = ring(9, arc=50)
    _, _, forward, positions = columns(orbit(cameras, UP, FRAMING, 20))
    assert (forward @ cameras[4].world_from_camera[:3, 2]).min() > 0.9
    assert 0.2 < np.ptp(positions, axis=0).max() < np.ptp(columns(cameras)[3], axis=0).max()


@pytest.mark.parametrize("radius", [0, 0.5])
def test_an_orbit_of_a_room_looks_outwards(radius):
    cameras = [
        FRAMING.looking(radius * camera.position, 2 * camera.position, UP) for camera in ring(8, height=0)
    ]
    np.testing.assert_allclose(columns(orbit(cameras, UP, FRAMING, 8))[2], columns(cameras)[2], atol=1e-6)


def test_a_tour_of_shuffled_cameras_passes_each_at_a_steady_pace():
    cameras = [ring(12)[index] for index in np.random.default_rng(0).permutation(12)]
    _, _, forward, positions = columns(Tour.of_capture(cameras, UP).cameras(FRAMING, 200))
    steps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    assert steps.sum() < 2 * np.pi and steps.max() < 1.2 * steps.min()
    assert max(np.linalg.norm(positions - camera.position, axis=1).min() for camera in cameras) < 0.02
    np.testing.assert_allclose(forward, -positions, atol=0.05)


@pytest.mark.parametrize("cameras", [ring(1), ring(1) * 3, ring(2), ring(3, height=1e9)])
def test_few_or_coincident_cameras_still_give_paths(cameras):
    assert len(Tour.of_capture(cameras, UP).cameras(FRAMING, 3)) == len(orbit(cameras, UP, FRAMING, 3)) == 3


@pytest.mark.parametrize("far_side", [[-1, 0, 0.4], [-0.3, 0, 0.02], [-2, 0.1, 3]])
def test_a_path_between_opposite_sides_goes_around_with_a_level_horizon(far_side):
    keys = [FRAMING.looking(np.array(place), np.zeros(3), UP) for place in ([1, 0, 0.4], far_side)]
    distances = np.linalg.norm(columns(keys)[3], axis=1)
    for path in (Tour(keys, distances, UP).cameras(FRAMING, 30), retimed(keys, UP, 30)):
        right, _, forward, positions = columns(path)
        lengths = np.linalg.norm(positions, axis=1, keepdims=True)
        np.testing.assert_allclose(columns([path[0], path[-1]]), columns(keys), atol=1e-9)
        np.testing.assert_allclose(forward, -positions / lengths, atol=1e-9)
        assert lengths.min() > 0.99 * distances.min() and np.abs(right @ UP).max() < 1e-9


@pytest.mark.parametrize("count", [2, 3])
def test_a_tour_of_few_photos_goes_around_their_subject(count):
    positions = columns(Tour.of_capture(ring(count), UP).cameras(FRAMING, 30))[3]
    np.testing.assert_allclose(np.linalg.norm(positions, axis=1), 1)


@pytest.mark.parametrize("order", [np.arange(60), np.random.default_rng(0).permutation(60)])
def test_a_tour_of_a_walk_keeps_to_it_from_end_to_end(order):
    cameras = flight(1, 60, step=0.1, pitch=0, wobble=3)
    positions = columns(Tour.of_capture([cameras[index] for index in order], UP).cameras(FRAMING, 50))[3]
    np.testing.assert_allclose(positions[:, [0, 2]], [[0, 1]] * 50, atol=1e-9)
    assert abs(np.diff(positions[:, 1]).sum()) == pytest.approx(5.9) == np.abs(np.diff(positions[:, 1])).sum()


def test_walks_and_flights_are_told_from_views_of_a_subject():
    assert is_route(flight(3, 5)) and is_route(flight(1, 6, pitch=0)) and is_route(flight(1, 600))
    assert not any(map(is_route, [[], ring(1), ring(2), ring(9), ring(9, arc=50), flight(2, 2, pitch=0)]))


def test_other_frames_keep_a_paths_pause_and_zoom():
    places = [np.array([x, -1, 0]) for x in (0, 0, 0.1, 0.4)]
    cameras = [
        replace(FRAMING, fov_y_degrees=30 + 100 * place[0]).looking(place, place + np.eye(3)[1], UP)
        for place in places
    ]
    slower = retimed(cameras, UP, 7)
    np.testing.assert_allclose(columns(slower[::2]), columns(cameras), atol=1e-9)
    np.testing.assert_allclose(slower[1].position, places[0], atol=1e-9)
    assert Framing.like([slower[5]]).fov_y_degrees == pytest.approx(55)
    assert len(retimed(cameras, UP, 1)) == 1 and retimed(cameras[:1], UP, 3) == cameras[:1] * 3


@pytest.fixture
def rendered(monkeypatch, tmp_path):
    """The positions that `recon render` takes for a capture's cameras and its options."""

    def positions(cameras, *options):
        asset, seen = asset_of(blobs(([[0, 0, 0]], 0.1, 0.5)), cameras, transform=Similarity()), []
        source = Source(**vars(asset), path=Path("run"), scene_settings=None, run=None)
        monkeypatch.setattr("recon.cli.render.open_source", lambda *_: source)
        monkeypatch.setattr("recon.cli.render._frames", lambda _, path, __: seen.extend(path) or [])
        assert main(["render", "run", "-o", str(tmp_path / "frames"), "--overwrite", *map(str, options)]) == 0
        return columns(seen)[3]

    return positions


def test_render_follows_a_flight_unless_it_is_given_a_middle(rendered):
    cameras = flight(1, 60)
    np.testing.assert_allclose(rendered(cameras)[[0, -1]], columns(cameras)[3][[0, -1]], atol=1e-9)
    for options in (["--path", "orbit"], ["--radius", 1], ["--bounds", -1, -1, -1, 1, 1, 1]):
        assert np.abs(rendered(cameras, *options)).max() < 2
    assert len(rendered(ring(9))) == 180


@pytest.mark.parametrize(
    ("options", "frames"),
    [([], 6), (["--frames", 4], 4), (["--seconds", 2], 24), (["--seconds", 2, "--fps", 5], 10)],
)
def test_a_saved_path_takes_another_length(rendered, tmp_path, options, frames):
    assert len(rendered(ring(3), "--path", write_path(tmp_path / "p.json", np.eye(4)), *options)) == frames


def write_path(path, opengl_pose, **changes):
    frame = {"camera_to_world": np.ravel(opengl_pose).tolist(), "fov": 90, "aspect": 2}
    content = {"camera_path": [frame] * 6, "render_width": 40, "render_height": 20, "seconds": 0.5}
    path.write_text(json.dumps(content | changes), encoding="utf-8-sig")
    return path


def test_a_nerfstudio_camera_looks_down_its_minus_z_with_a_vertical_angle(tmp_path):
    cameras, fps = read_camera_path(write_path(tmp_path / "p.json", np.eye(4)), np.eye(4))
    assert (len(cameras), fps) == (6, 12)
    assert cameras[0].intrinsics[:6] == pytest.approx((40, 20, 10, 10, 20, 10))
    np.testing.assert_allclose(cameras[0].world_from_camera, np.diag([1, -1, -1, 1]))


@pytest.mark.parametrize("applied", [None, [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]])
def test_nerfstudios_own_normalisation_is_undone(tmp_path, applied):
    camera = Camera.look_at([5, 1, 2], [0, 1, 0], UP, 40, 20, 90)
    oriented = np.eye(4)
    oriented[:3] = np.column_stack([Rotation.from_rotvec([0.3, 1, -2]).as_matrix(), [1, 2, 3]])
    drawn = oriented @ camera.world_from_camera @ np.diag([1, -1, -1, 1])
    drawn[:3, 3] *= 0.2
    stored = oriented @ np.vstack([applied, [0, 0, 0, 1]]) if applied else oriented
    (tmp_path / "d.json").write_text(json.dumps({"transform": stored[:3].tolist(), "scale": 0.2}))
    (tmp_path / "t.json").write_text(json.dumps({"applied_transform": applied}))
    matrix = input_from_nerfstudio(tmp_path / "d.json", tmp_path / "t.json")
    cameras, _ = read_camera_path(write_path(tmp_path / "p.json", drawn), matrix)
    np.testing.assert_allclose(cameras[0].world_from_camera, camera.world_from_camera, atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"camera_type": "equirectangular"}, "camera_type"),
        ({"camera_path": []}, "camera_path"),
        ({"render_width": 0}, "render_width"),
        ({"camera_path": [{"camera_to_world": [0] * 16, "fov": 50}]}, "camera_path.0: the pose is singular"),
        ({"camera_path": [{"camera_to_world": [1] * 7, "fov": 50}]}, "camera_path.0: the pose has the shape"),
    ],
)
def test_a_bad_path_file_is_named_with_its_key(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"p.json: {message}"):
        read_camera_path(write_path(tmp_path / "p.json", np.eye(4), **changes), np.eye(4))
