"""Exports of a flight, of which no fixed number of views shows more than a part."""

import numpy as np
import pytest

from recon.export.asset import pivot
from recon.export.baking import textured
from recon.export.fusion import Fusion
from recon.export.importance import Importance
from recon.export.selection import Selection, selected
from recon.export.surfaces import ColoredMesh
from tests.data.flights import flight
from tests.export.helpers import UP, asset_of, blobs

HALF = 30  # of the strip's length, at a height of 1


@pytest.fixture(scope="module")
def strip():
    ground = np.mgrid[-0.3:0.31:0.1, -HALF:HALF:0.1, 0:1].reshape(3, -1).T
    field = blobs((ground, (0.07, 0.07, 0.002), (0.8, 0.2, 0.2)))
    return asset_of(field, flight(1, 20 * HALF, step=0.1))


def test_cleaning_keeps_the_ground(strip, monkeypatch):
    monkeypatch.setattr("recon.export.selection.USUAL_VIEWS", 10)
    assert selected(strip, Selection(clean=True)).field.primitives > 0.98 * strip.field.primitives


def test_every_gaussian_is_weighed_by_fewer_than_all_views(strip):
    cameras = strip.viewpoints(10)
    assert len(cameras) < 0.7 * len(strip.cameras)
    assert (Importance.of(strip.field, cameras, strip.background).weights > 0).all()


def test_a_surface_covers_the_ground_in_voxels_that_suit_its_depth(strip):
    cloud = Fusion(strip.field, strip.viewpoints(10), 64).point_cloud()
    assert np.histogram(cloud.points[:, 1], 4 * HALF, (-HALF, HALF))[0].min() > 0
    assert np.abs(cloud.points[np.abs(cloud.points[:, 0]) < 0.2, 2]).max() < 0.02
    assert np.abs(np.median(cloud.colors, axis=0) - [0.8, 0.2, 0.2]).max() < 0.03


def test_bounds_at_one_end_are_fused_finely(strip):
    bounds = np.array([[-0.2, 25, -0.1], [0.2, 25.5, 0.1]])
    cloud = Fusion(strip.field, strip.viewpoints(10), 32, bounds).point_cloud()
    assert len(cloud.points) > 700 and np.abs(cloud.points[:, 2]).max() < 0.01


def test_a_texture_is_painted_all_along(strip, monkeypatch):
    monkeypatch.setattr("recon.export.baking.USUAL_PHOTOS", 3)
    points = np.float32([[x, y / 4, 0] for y in range(-20, 21) for x in (-0.2, 0.2)])
    faces = np.concatenate([np.array([[0, 1, 2], [1, 3, 2]]) + 2 * row for row in range(40)])
    black = ColoredMesh(points, np.tile(np.float32(UP), (82, 1)), np.zeros_like(points), faces)
    asset = asset_of(strip.field, flight(1, 110, step=0.1))
    assert (textured(black, asset, {}, 64).texture.image[..., 0] > 150).mean() > 0.95


def test_an_orbit_stays_over_the_ground_and_a_camera_turns_about_what_it_sees(strip):
    for camera in strip.orbit(strip.framing(), 4):
        seen = strip.field.render(camera, strip.background)
        assert 0.5 < seen.depth[camera.height // 2, camera.width // 2] < 2
    last = flight(1, 600, step=0.1, pitch=80)[0]
    assert abs(pivot(last)[2]) < 0.1


def test_a_roof_seen_from_straight_above_is_not_taken_for_the_ground():
    x, y = np.mgrid[-0.6:0.6:0.03, -0.6:0.6:0.03].reshape(2, -1)
    field = blobs((np.column_stack([x, y, (0.7 * x + 0.15).clip(0)]), 0.02, 0.5))
    assert asset_of(field, flight(2, 2)).levelled().up @ UP > 0.99
