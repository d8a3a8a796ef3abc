import math

import numpy as np
import pytest
import torch
import trimesh

from recon.errors import InputError
from recon.training import geometry_scores
from recon.training.geometry_scores import Geometry, depth_scores, surface_scores


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(geometry_scores, "QUERIES", 20_000)
    monkeypatch.setattr(geometry_scores, "SAMPLES", 20_000)


def rectangle(length, height=0.0):
    corners = np.array([[0, 0, height], [length, 0, height], [length, 1, height], [0, 1, height]], float)
    return Geometry(corners, np.array([[0, 1, 2], [0, 2, 3]]))


def test_depth_counts_the_pixels_that_are_known_and_opaque():
    truth = torch.tensor([[2.0, 2.0, 10.0, 0.0, 2.0]])
    depth, alpha = torch.tensor([[2.02, 1.96, 10.1, 5.0, 9.0]]), torch.tensor([[1, 1, 0.9, 1, 0.2]])
    scores = depth_scores(depth, alpha, truth)
    assert (scores.median, scores.off, scores.coverage) == pytest.approx((0.04, 1 / 3, 0.75), abs=1e-5)
    assert math.isnan(depth_scores(depth, 0 * alpha, truth).median)


def test_half_a_rectangle_is_accurate_and_incomplete():
    scores = surface_scores(rectangle(1), rectangle(2), threshold=0.1)
    assert scores.accuracy < 1e-4 and scores.precision == 1
    assert (scores.completeness, scores.chamfer) == pytest.approx((0.25, 0.125), abs=0.01)
    assert (scores.recall, scores.f_score) == pytest.approx((0.55, 1.1 / 1.55), abs=0.01)


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.glb", "a.stl", "cloud.ply"])
def test_a_file_is_scored_where_it_lies(tmp_path, name):
    raised = rectangle(1, height=0.25)
    cloud = trimesh.PointCloud(np.vstack([raised.sample(20_000)[0], np.full((1, 3), np.nan)]))
    (cloud if name == "cloud.ply" else trimesh.Trimesh(raised.points, raised.faces)).export(tmp_path / name)
    scores = surface_scores(rectangle(1), Geometry.read(tmp_path / name), threshold=0.1)
    assert (scores.accuracy, scores.completeness, scores.f_score) == pytest.approx((0.25, 0.25, 0), abs=1e-3)


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.glb", "a.txt"])
def test_a_file_that_is_no_surface_is_named(tmp_path, name):
    (tmp_path / name).write_text("not a surface")
    with pytest.raises(InputError, match=name):
        Geometry.read(tmp_path / name)
