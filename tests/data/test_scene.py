import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from recon.data import Camera, Photo, Points, Scene, Similarity, View
from recon.data.normalise import estimate_up, fit_transform
from recon.data.scene import PhotoCache
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import load, number, ring


def looking(position, target):
    return Camera.look_at(position, target, (0, 0, 1), 16, 12, 40)


def blank(nbytes=30):
    return Photo(torch.zeros(nbytes // 3, 1, 3, dtype=torch.uint8))


def test_every_eighth_photo_by_name_is_a_test_view(tmp_path):
    names = [f"{i:02d}.png" for i in reversed(range(10))]
    captures.write_colmap_text(tmp_path, ring(10), names)
    scene = load(tmp_path, test_every=8)
    assert [view.name for view in scene.test] == ["00", "08"]
    assert [view.name for view in scene.train] == ["01", "02", "03", "04", "05", "06", "07", "09"]
    assert np.mean([np.linalg.norm(view.camera.position) for view in scene.train]) == pytest.approx(1)
    assert scene.describe()[:4] == [
        "Format: colmap",
        "Views: 8 to train on, 2 to test on",
        "Cameras: 16 × 12 pinhole (10 views), with shared intrinsics",
        "Points: 12",
    ]


def test_a_single_photo_leaves_nothing_to_train_on(tmp_path):
    captures.write_transforms(tmp_path, ring(1))
    with pytest.raises(InputError, match="test_every"):
        load(tmp_path, test_every=8)


def test_the_centre_ignores_cameras_that_look_elsewhere():
    cameras = [*ring(12, centre=(5, 6, 7)), looking((9, 6, 9), (20, 20, 9)), looking((1, 6, 9), (0, -9, 12))]
    np.testing.assert_allclose(fit_transform(cameras, []).centre, (5, 6, 7), atol=0.01)


def test_parallel_cameras_look_at_their_depth_range_or_else_ahead():
    cameras = [looking((x, 0, z), (x, 1, z)) for x in (-1, 1) for z in (-1, 1)]
    np.testing.assert_allclose(fit_transform(cameras, [(10, 30)] * 4).centre, (0, 15, 0), atol=1e-9)
    assert fit_transform(cameras, []).centre[1] > 2


def test_points_without_tracks_place_the_centre_of_parallel_cameras(tmp_path):
    captures.write_transforms(tmp_path, [looking((x, 0, 0), (x, 1, 0)) for x in (-1, 0, 1)])
    (tmp_path / "a.ply").write_bytes(captures.ply_bytes(captures.xyz(captures.CLOUD + np.array([0, 50, 0]))))
    assert load(tmp_path, points=tmp_path / "a.ply").transform.centre[1] == pytest.approx(50, abs=1)


@pytest.mark.parametrize("radius", [0, 2])
def test_cameras_that_look_outwards_are_centred_on_themselves(radius):
    outwards = [np.array([math.cos(a), math.sin(a), 0]) for a in np.arange(6) * math.pi / 3]
    transform = fit_transform([looking(3 + radius * way, 3 + 9 * way) for way in outwards], [])
    np.testing.assert_allclose(transform.centre, 3)
    assert transform.scale == pytest.approx(1 / (radius or 1))


def test_up_is_found_from_cameras_that_all_tilt_down_on_one_side():
    assert estimate_up(ring(12)[:5]) @ (0, 0, 1) > 0.995


def test_a_similarity_scales_splats_and_survives_plain_values():
    transform = Similarity.from_dict(Similarity(np.array([1e7, 0, 0]), 0.5).to_dict())
    points = Points(
        torch.tensor([[1e7 + 0.25, 2, 0]], dtype=torch.float64), splat={"log_scales": torch.zeros(1, 3)}
    )
    moved = transform.to_normalised(points)
    assert moved.positions.tolist() == [[0.125, 1, 0]]
    assert moved.splat["log_scales"].exp().tolist() == [[0.5] * 3]
    assert torch.equal(transform.to_input(moved).positions, points.positions)
    for damaged in ({}, {"centre": [0, 0], "scale": 1}, {"centre": [0, 0, 0], "scale": 0}, None):
        with pytest.raises(InputError, match="transform"):
            Similarity.from_dict(damaged)


def test_a_small_cache_drops_the_photo_used_longest_ago():
    cache, decoded = PhotoCache(60), []
    for key in "abacab":
        cache.get(key, lambda key=key: decoded.append(key) or blank())
    assert decoded == ["a", "b", "c", "b"]
    assert cache.get("huge", lambda: blank(90)).nbytes == 90
    assert cache.nbytes == 60


def decodes(cache, keys):
    decoded = []
    for key in keys:
        cache.get(key, lambda key=key: decoded.append(key) or blank())
    return len(decoded)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_cache_for_half_the_photos_spares_nearly_half_of_each_pass(shuffled):
    cache, generator = PhotoCache(750 * blank().nbytes), np.random.default_rng(0)
    counts = [decodes(cache, generator.permutation(1500) if shuffled else range(1500)) for _ in range(5)]
    assert max(counts[1:]) < 0.55 * 1500


def test_photos_that_are_no_longer_asked_for_make_room():
    """As those do that a GPU keeps."""
    cache = PhotoCache(200 * blank().nbytes)
    decodes(cache, range(300))
    assert [decodes(cache, range(100, 300)) for _ in range(6)][-1] == 0


def test_threads_share_the_cache_within_its_budget():
    cache, sizes = PhotoCache(100), [3 * (1 + i % 17) for i in range(500)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda size: cache.get(size, lambda: blank(size)).nbytes, sizes)) == sizes
    assert 0 < cache.nbytes <= 100


def test_preload_stops_at_the_budget_and_the_rest_is_read_on_demand(tmp_path):
    captures.write_transforms(tmp_path, ring())
    assert load(tmp_path).fits_in_memory
    scene = load(tmp_path, cache_mb=2.5 * 16 * 12 * 3 / 2**20)
    assert not scene.fits_in_memory
    scene.preload()
    captures.write_photos(tmp_path / "images", ring(), captures.names_for(ring())[::-1])
    assert list(map(number, scene.train)) == [0, 1, 1, 0]  # two from the cache, two from the changed files


def test_a_scene_in_memory():
    photo = Photo(torch.full((12, 16, 3), 10, dtype=torch.uint8))
    scene = Scene([View.from_photo("a", ring()[0], photo)])
    scene.preload()
    assert number(scene.train[0]) == 0 and "Points: none" in scene.describe()
    with pytest.raises(InputError, match="the photo b"):
        View.from_photo("b", ring(width=8)[0], photo)


def test_few_photos_are_not_lost_to_testing_silently(tmp_path, caplog):
    captures.write_transforms(tmp_path, ring(3))
    assert len(load(tmp_path, test_every=None).train) == 3
    assert len(load(tmp_path, test_every=8).train) == 2 and not caplog.text
    captures.write_transforms(tmp_path, ring(5))
    assert len(load(tmp_path, test_every=None).train) == 4 and "One of only 5" in caplog.text


@pytest.mark.parametrize("setting", [{"test_every": 2}, {"mask_meaning": "empty"}, {"depth_unit": 1}])
def test_a_setting_without_effect_is_named(tmp_path, caplog, setting):
    for split in ("train", "test"):
        captures.write_blender(tmp_path, ring(), split)
    load(tmp_path, **{"test_every": None} | setting)
    assert [f"scene.{min(setting)}" in text and "no effect" in text for text in caplog.messages] == [True]
