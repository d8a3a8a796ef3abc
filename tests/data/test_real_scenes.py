"""The public scenes under RECON_SCENES. Poses are checked against features matched between two photos."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from recon.data.ply import read_points
from tests.data.captures import import_pycolmap, load

SCENES = Path(os.environ.get("RECON_SCENES", ""))
pytestmark = pytest.mark.skipif("RECON_SCENES" not in os.environ, reason="RECON_SCENES is not set")


def features(view):
    pycolmap = import_pycolmap()
    grey = (view.photo().composite((1, 1, 1)).mean(-1) * 255).byte().numpy()
    keypoints, descriptors = pycolmap.FeatureExtractor.create(
        device=pycolmap.Device.cpu
    ).extract_from_uint8_array(grey)
    pixels = torch.tensor([[keypoint.x, keypoint.y] for keypoint in keypoints], dtype=torch.float64)
    return pixels, torch.tensor(descriptors.data).float()


def epipolar_errors(first, second):
    """How far, in pixels, each matched feature of the second photo is from where the poses allow it."""
    (pixels, descriptors), (other_pixels, other_descriptors) = features(first), features(second)
    distances, nearest = torch.cdist(descriptors, other_descriptors).topk(2, largest=False)
    distinct = distances[:, 0] < 0.7 * distances[:, 1]
    a, b = (
        view.camera.directions(matched).numpy() @ view.camera.world_from_camera[:3, :3].T
        for view, matched in ((first, pixels[distinct]), (second, other_pixels[nearest[distinct, 0]]))
    )
    normals = np.cross(second.camera.position - first.camera.position, a)
    return np.abs((normals * b).sum(1)) / np.linalg.norm(normals, axis=1) * second.camera.fx


@pytest.mark.parametrize(
    ("name", "downscale", "views"),
    [("lego", 2, 125), ("bonsai", 2, 292), ("fern", 2, 20), ("fox", 4, 50), ("lund_door", 4, 12)],
)
def test_matched_features_obey_the_poses(name, downscale, views):
    scene = load(SCENES / name, downscale=downscale)
    assert len(scene.train) + len(scene.test) == views
    first = scene.train[0]
    baselines = [np.linalg.norm(view.camera.position - first.camera.position) for view in scene.train]
    second = scene.train[np.abs(np.array(baselines) - 0.2).argmin()]
    errors = epipolar_errors(first, second)
    assert len(errors) > 30 and np.median(errors) < 0.5


def test_splats_from_another_tool():
    points = read_points(SCENES / "splats" / "plush_dog.ply")
    assert points.splat["sh_rest"].shape == (15_105, 3, 15) and points.splat["sh_rest"][..., 14].any()
