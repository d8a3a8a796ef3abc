"""Levelling, selecting and shrinking, on a scene whose every part is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from recon.data import Similarity
from recon.data.splats import read_splats
from recon.export.codebooks import palette
from recon.export.importance import Importance, supporting_views
from recon.export.pipeline import Request, write_export
from recon.export.regions import Box
from recon.export.selection import Selection
from recon.export.splat_writer import SplatWriter
from recon.export.turning import turned_camera
from recon.points import PointField
from recon.training.metrics import psnr
from tests.export.helpers import (
    TILT,
    TRANSFORM,
    UP,
    Ball,
    asset_of,
    blobs,
    likeness,
    random_splats,
    read_field,
    ring,
)

CAMERAS = ring(16, height=0.5)
RED, GREEN, BLUE = np.eye(3).tolist()


def yard():
    """A red pillar on green ground, and a blue floater before the first camera. All is tilted."""
    side = np.linspace(-1.2, 1.2, 81)
    ground = [(x, y, -0.1) for x in side for y in side]
    pillar = [(0.05 * np.cos(a), 0.05 * np.sin(a), z) for a in range(19) for z in np.linspace(-0.1, 0.15, 15)]
    field = blobs((ground, 0.02, GREEN), (pillar, 0.012, RED), ([0.9 * CAMERAS[0].position], 0.01, BLUE))
    field.gaussians.log_scales[: len(ground), 2] = -7
    cameras = [turned_camera(camera, TILT) for camera in CAMERAS]
    guess = TILT @ Rotation.from_euler("x", 9, degrees=True).apply(UP)
    return asset_of(PointField(field.gaussians.transformed(TILT)), cameras, up=guess)


def parts(points):
    """The positions of the red, green and blue Gaussians."""
    return [points.positions[points.colors[:, channel] > 0.9].numpy() for channel in range(3)]


def exported(tmp_path, suffix=".ply", **request):
    write_export(yard(), Request(**request), tmp_path / f"a{suffix}")
    return read_splats(tmp_path / f"a{suffix}")


def test_a_turned_scene_looks_the_same_from_turned_cameras():
    field = random_splats()
    turned = PointField(field.gaussians.transformed(TILT))
    for camera in ring(3):
        pictures = field.render(camera, (0, 0, 0)), turned.render(turned_camera(camera, TILT), (0, 0, 0))
        assert psnr(pictures[0].color, pictures[1].color) > 80


@pytest.mark.parametrize("suffix", [".ply", ".spz", ".sog"])
def test_upright_levels_the_ground_though_the_cameras_guess_is_off(tmp_path, suffix):
    pillar, ground, _ = parts(exported(tmp_path, suffix, upright=True).points)
    normal = np.linalg.eigh(np.cov(ground.T))[1][:, 0]
    assert np.degrees(np.arccos(abs(normal[1]))) < 0.5
    # Up is -y, in the input's units, about the scene's centre.
    assert (ground[:, 1].mean(), pillar[:, 1].min()) == pytest.approx((0.4, -0.6), abs=0.01)


def test_the_logged_matrix_leads_back_to_the_input(tmp_path, caplog):
    with caplog.at_level("INFO", "recon"):
        file = exported(tmp_path, upright=True, normalised=True)
    matrix, centre = map(json.loads, caplog.messages[-1].partition("input = ")[2].split(" @ exported + "))
    expected = TRANSFORM.to_input(yard().field.gaussians.means)
    np.testing.assert_allclose(
        file.points.positions.numpy() @ np.transpose(matrix) + centre, expected, atol=1e-4
    )
    assert file.up == pytest.approx([0, -1, 0])


@pytest.mark.parametrize("pitch", [0, 32])  # which makes them look upwards
def test_the_ground_is_found_in_photos_that_lie_on_their_side(pitch):
    asset, roll = yard(), Rotation.from_euler("XZ", [pitch, 90], degrees=True).as_matrix()
    cameras = list(asset.cameras.values())
    for camera in cameras:
        camera.world_from_camera[:3, :3] @= roll
    assert replace(asset, up=TILT[:, 0]).levelled().up @ TILT[:, 2] > np.cos(np.radians(1))


def test_a_ball_has_no_ground():
    assert asset_of(Ball(), CAMERAS).levelled().ground is None


def test_a_desk_is_found_by_its_pattern_though_its_plain_middle_is_a_slanted_hill():
    x, y = np.mgrid[-0.7:0.7:57j, -0.7:0.7:57j].reshape(2, -1)
    inwards = 0.5 - np.maximum(abs(x), abs(y))
    places = np.stack([x, y, 0.4 * inwards.clip(0) * (1 + x) - 0.1], 1)
    is_black = (inwards < 0) & (np.sin(25 * x) * np.sin(25 * y) > 0)
    field = blobs((places[is_black], 0.015, [0.0] * 3), (places[~is_black], 0.015, [0.7] * 3))
    field.gaussians.log_scales[:, 2] = -7
    guess = Rotation.from_euler("x", 6, degrees=True).apply(UP)
    ground = asset_of(field, ring(8, height=1, size=96), up=guess).levelled().ground
    assert ground.normal @ UP > np.cos(np.radians(0.5)) and ground.level == pytest.approx(-0.1, abs=0.01)


def test_the_subject_is_whole_and_the_rest_is_gone(tmp_path, quick_subject):
    points = exported(tmp_path, selection=Selection(subject=True)).points
    x, y, z = (TRANSFORM.to_normalised(points.positions.numpy()) @ TILT).T
    is_own = np.abs(np.hypot(x, y) - 0.05) < 1e-6  # the others close its open top
    assert np.hypot(x, y).max() < 0.08 and z.max() < 0.17 and (is_own & (z > -0.07)).sum() == 19 * 13


def test_cleaning_removes_a_floater_and_spares_what_many_views_see(tmp_path):
    pillar, ground, floater = parts(exported(tmp_path, selection=Selection(clean=True)).points)
    assert len(floater) == 0 and len(pillar) > 0.9 * 19 * 14
    assert (
        np.linalg.norm(TRANSFORM.to_normalised(ground), axis=1) < 0.5
    ).sum() > 0.98 * np.pi * 0.24 / 0.03**2


def test_a_box_keeps_just_the_centres_in_it(tmp_path):
    box = Box(0.1 * TILT[:, 2], np.array([0.3, 0.3, 0.2]), TILT)
    pillar, ground, floater = parts(exported(tmp_path, selection=Selection(box=box)).points)
    assert (len(pillar), len(ground), len(floater)) == (19 * 9, 0, 0)


@pytest.mark.parametrize("suffix", [".ply", ".spz", ".sog", ".splat", ".html"])
def test_a_size_limit_drops_what_no_camera_sees(tmp_path, suffix):
    field = random_splats(2000, view_dependent=False)
    field.gaussians.means[200:, 2] += 3
    asset, whole, small = asset_of(field, ring(4)), tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    SplatWriter(asset, whole).write()
    most = int(0.7 * whole.stat().st_size) if suffix != ".ply" else 40_000
    drawn = SplatWriter(asset, small).write_within(most)
    assert 0.9 * most < small.stat().st_size <= most and likeness(field, drawn) > 40
    assert suffix == ".html" or likeness(drawn, read_field(small)) == 100


def test_lost_harmonics_leave_the_colour_that_the_cameras_saw(tmp_path):
    field, camera = random_splats(), ring(1)[0]
    SplatWriter(asset_of(field, [camera]), tmp_path / "a.splat").write()
    bare = PointField(replace(field.gaussians, sh_rest=0 * field.gaussians.sh_rest))
    whole, kept, dropped = (
        f.render(camera, (0, 0, 0)).color for f in (field, read_field(tmp_path / "a.splat"), bare)
    )
    assert psnr(whole, kept) > psnr(whole, dropped) + 8


def test_the_shares_of_a_picture_add_up_to_its_opacity(backend):
    field, cameras = random_splats(30), ring(2, size=24)
    opacity = np.mean([float(field.render(camera, (0, 0, 0)).alpha.mean()) for camera in cameras])
    assert float(Importance.of(field, cameras, (0, 0, 0)).weights.sum()) == pytest.approx(opacity, rel=1e-3)
    assert supporting_views(field, [cameras[0]] * 3).max() == pytest.approx(3)


def test_a_small_detail_is_needed_more_than_a_large_patch_in_the_colour_behind_it():
    grey = [0.6] * 3
    field = blobs(
        ([[-0.3, 0, 0]], 0.5, grey), ([[0, 0.1, 0]], 0.03, grey), ([[0, -0.1, 0]], 0.012, [0.0] * 3)
    )
    importance = Importance.of(field, ring(1), (0, 0, 0))
    assert importance.weights[1] > importance.weights[2] and importance.most_needed(2).tolist() == [0, 2]


def test_a_sog_far_from_its_origin_warns_only_if_it_is_coarse(tmp_path, caplog):
    field, survey = random_splats(), Similarity(np.array([5e5, 5.4e6, 300.0]), 0.05)
    SplatWriter(asset_of(field, ring(1), transform=survey), tmp_path / "a.sog").write()
    assert likeness(field, read_field(tmp_path / "a.sog", survey)) > 38 and not caplog.records
    field.gaussians.means[0] = 1e4
    SplatWriter(asset_of(field, ring(1), transform=survey), tmp_path / "a.sog").write()
    assert "loses detail" in caplog.text


def test_a_palette_of_two_tiers_favours_what_weighs_most():
    vectors, weights = torch.randn(6000, 6, generator=torch.Generator()), torch.ones(6000)
    weights[:300] = 100
    entries, labels = palette(vectors, weights, 1100)
    errors = (entries[labels] - vectors).square().sum(1)
    assert 1000 < len(entries) <= 1100 and errors[:300].mean() < 0.1 * errors.mean() < 0.1
