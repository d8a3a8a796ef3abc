from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recon.data import Camera
from tests.data.captures import ring

pycolmap = pytest.importorskip("pycolmap")

from recon.sfm import checks, features, gps, keyframes, matching, pairs  # noqa: E402
from recon.sfm.job import Source  # noqa: E402

ELSEWHERE = pycolmap.Sim3d(
    0.01, pycolmap.Rotation3d(Rotation.from_rotvec([1, 2, 0.5]).as_matrix()), [3, 4, 5]
)


def model_of(cameras, points):
    """In which every photo sees, and is matched on, every point."""
    model, matches = pycolmap.Reconstruction(), pycolmap.CorrespondenceGraph()
    lens = pycolmap.Camera(
        camera_id=1, model="SIMPLE_PINHOLE", width=800, height=600, params=[cameras[0].fx, 400, 300]
    )
    model.add_camera_with_trivial_rig(lens)
    geometry = pycolmap.TwoViewGeometry(
        inlier_matches=np.arange(len(points), dtype=np.uint32).repeat(2).reshape(-1, 2)
    )
    for key, camera in enumerate(cameras, 1):
        pose = pycolmap.Rigid3d(camera.camera_from_world[:3])
        image = pycolmap.Image(str(key), lens.img_from_cam(pose * points), camera_id=1, image_id=key)
        model.add_image_with_trivial_frame(image, pose)
        matches.add_image(key, len(points))
        for other in range(1, key):
            matches.add_two_view_geometry(other, key, geometry)
    matches.finalize()
    for row, point in enumerate(points):
        model.add_point3D(point, pycolmap.Track([pycolmap.TrackElement(key, row) for key in model.images]))
    return model, matches


def cloud(count=60, centre=(0, 0, 0), size=1.0):
    return centre + np.random.default_rng(0).uniform(-1, 1, (count, 3)) * size


def test_a_camera_that_its_matches_contradict_is_dropped():
    model, matches = model_of(ring(6, 800, 600), cloud())
    assert checks.unsupported(model, matches) == [] and checks.contradicting(model, matches) == 0
    sound = pycolmap.Reconstruction(model)
    tilt = pycolmap.Rigid3d(pycolmap.Rotation3d(np.array([0.05, 0, 0])), np.zeros(3))
    model.frame(3).rig_from_world = tilt * model.frame(3).rig_from_world
    assert checks.unsupported(model, matches) == [3]
    assert checks.contradicting(model, matches) == pytest.approx(1 / 3, abs=0.05)
    model.transform(ELSEWHERE)
    assert checks.turn_alike(model, sound)
    assert not checks.turn_alike(model_of(ring(24, 800, 600)[:6], cloud())[0], sound)


def test_few_points_are_flimsy():
    assert [checks.is_flimsy(model_of(ring(4, 800, 600), cloud(count))[0]) for count in (20, 60)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("step", [0, 0.3])
def test_a_pan_is_told_from_a_flight_over_flat_ground(step):
    cameras = [Camera.look_at((step * i, 0, 4), (0.3 * i, 0, 0), (0, 1, 0), 800, 600, 50) for i in range(4)]
    model, matches = model_of(cameras, cloud(size=(2, 1.5, 0)))
    for point in model.points3D.values():
        point.error = 0.2
    assert checks.only_turns(model, matches) == (step == 0)


def fitted(cameras, points, error, has_altitude=True):
    """The model, after it has lost its frame and GPS has given it one, and the fit."""
    model, _ = model_of(cameras, points)
    model.transform(ELSEWHERE)
    places = np.array([camera.position for camera in cameras]) + np.random.default_rng(1).normal(
        0, error, (len(cameras), 3)
    )
    places[2, 0] += 30 * error  # a reflection
    places[:, 2] *= 1 if has_altitude else np.nan
    if fit := gps.fit_to_fixes(model, gps.Fixes((0, 0, 0), dict(enumerate(places)))):
        model.transform(fit.metres_from_model)
    return model, fit


@pytest.mark.parametrize(
    ("gaze", "up", "has_altitude"),
    [
        ((9, 0, 1), (0, 0, 1), True),
        ((9, 0, 1), (0, 0, 1), False),
        ((0, 9, 0), (0, 0, 1), True),
        ((0, 0, -50), (1, 0, 0), True),
        ((0, 0, -50), (0, 1, 0), True),
    ],
)
def test_one_straight_line_comes_out_level(gaze, up, has_altitude):
    spots = np.arange(20)[:, None] * (10.0, 0, 0)
    cameras = [Camera.look_at(spot, spot + gaze, up, 800, 600, 50) for spot in spots]
    model, fit = fitted(cameras, cloud(centre=spots[-1] + gaze), 2, has_altitude)
    assert fit.is_sure and not fit.contradicts_model
    for key, camera in enumerate(cameras, 1):
        np.testing.assert_allclose(
            model.image(key).cam_from_world().rotation.matrix(), camera.camera_from_world[:3, :3], atol=0.05
        )
        np.testing.assert_allclose(model.image(key).projection_center(), camera.position, atol=3)


def test_gps_that_is_rougher_than_the_capture_is_large_sets_no_scale():
    fit = fitted(ring(20, 800, 600), cloud(), 3)[1]
    assert not fit.is_sure and not fit.contradicts_model
    assert fitted(ring(20, 800, 600, radius=100), cloud(), 40)[1].contradicts_model


def test_fixes_cross_the_date_line_and_a_stale_one_is_left_out():
    longitudes = [179.9998, 179.9999, 180, -179.9999, -179.9998, 170]
    fixes = gps.read_fixes([Source("", 0, gps=(0, longitude, None)) for longitude in longitudes])
    assert list(fixes.places) == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(np.diff([place[0] for place in fixes.places.values()]), 11.13, atol=0.01)


def test_features_of_a_small_object_have_pixel_centres_at_a_half():
    y, x = np.indices((300, 400)) + 0.5
    blob = np.uint8(200 - 150 * np.exp(-((x - 310.3) ** 2 + (y - 70.8) ** 2) / 32))
    found = features.find_features(np.dstack([blob] * 3))
    np.testing.assert_allclose(found.points[0], (310.3, 70.8), atol=0.1)
    assert not len(features.find_features(np.dstack([blob] * 3), np.uint8(x < 200)).points)


def test_pairs_grow_with_the_photos_and_close_a_loop():
    """Each photo shows 20 of the things along a loop."""
    count, things = 200, np.random.default_rng(0).gamma(0.3, 40, (400, 128))

    def seen(i):
        return SimpleNamespace(oriented=things[(2 * i + np.arange(20)) % len(things)])

    graph = SimpleNamespace(
        count=count, features=seen, matched=lambda fewest: [(150, 151)], job=SimpleNamespace(matching="auto")
    )
    pairing = pairs.Pairing(graph, list(range(count)), {})
    chosen = list(pairing.first())
    assert len(chosen) < 8 * count and any(i == 0 and j > count - 5 for i, j in chosen)
    again = pairing.for_stragglers(list(range(100, 200)))
    assert {(95, 100), (151, 152)} <= again and (150, 151) not in again
    graph.matched = lambda fewest: [(i, i + step) for i in range(100, 198) for step in (1, 2)]
    assert not any(i > 110 and j < 185 for i, j in pairing.for_stragglers(list(range(100, 200))))
    assert {
        photo % 2 for pair in pairs.Pairing(graph, list(range(0, count, 2)), {}).first() for photo in pair
    } == {0}


@pytest.mark.parametrize(("step", "gap"), [(1, 10), (12, 4), (40, 1)])
def test_keyframes_are_as_far_apart_as_the_motion_allows(step, gap):
    random = np.random.default_rng(0)
    spots, looks = random.uniform(0, 470, (200, 2)), random.gamma(0.3, 40, (200, 128))

    def seen(i):
        return SimpleNamespace(
            points=np.add(spots, (step * i, 0)), upright=looks, oriented=looks, angles=np.zeros(200)
        )

    cameras, job = [SimpleNamespace(width=640, height=480)] * 300, SimpleNamespace(matching="auto")
    chosen = keyframes.choose_keyframes(SimpleNamespace(count=300, features=seen, cameras=cameras, job=job))
    assert chosen == [*range(0, 299, gap), 299]


def test_only_clear_and_mutual_neighbours_match():
    things = matching.unit(np.random.default_rng(0).gamma(0.3, 40, (600, 128)))
    noisy = matching.unit(things + np.random.default_rng(1).uniform(0, 0.01, things.shape))
    rows = matching._mutual(things, np.vstack([noisy[::-1], noisy[:100]]))
    assert rows.tolist() == [[i, 599 - i] for i in range(100, 600)]
