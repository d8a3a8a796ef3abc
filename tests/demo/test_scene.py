import json

import numpy as np
import pytest
import torch
from PIL import Image

from recon.data import SceneSettings, load_scene
from recon.data.ply import read_points
from recon.demo.scene import write_demo_scene
from recon.demo.shapes import Box, Lathe, Sphere
from recon.demo.textures import plain, rgb
from recon.demo.tracer import SUN, Solid, Tracer


def column(*values):
    return np.array(values, np.float32)[:, None]


@pytest.mark.parametrize(
    ("shape", "origin", "direction", "distance", "normal"),
    [
        (Sphere(1), (0, 0.6, 3), (0, 0, -1), 2.2, (0, 0.6, 0.8)),
        (Box((1, 2, 3)), (0, 5, 0), (0, -1, 0), 3, (0, 1, 0)),
        (Lathe(1, 1, 1), (0.5, 0, 4), (0, 0, -1), 3, (0, 0, 1)),
        (Lathe(2, 0, 1), (4, 0, 0), (-1, 0, 0), 3, (0.7071, 0, 0.7071)),
        (Lathe(2, 2, 1, hole_radius=1.2), (0, 0, 2), (0.6, 0, -0.8), 2, (-1, 0, 0)),
    ],
)
def test_intersections_worked_out_by_hand(shape, origin, direction, distance, normal):
    origin, direction = column(*origin), column(*direction)
    with np.errstate(all="ignore"):
        assert shape.distance(origin, direction)[0] == pytest.approx(distance, abs=1e-5)
        assert shape.distance(origin, -direction)[0] == np.inf
    np.testing.assert_allclose(shape.normal(origin + distance * direction)[:, 0], normal, atol=1e-4)


def test_a_ball_casts_its_shadow_away_from_the_sun():
    white, level = plain(rgb("ffffff")), np.eye(3, dtype=np.float32)
    solids = [
        Solid(Lathe(2, 2, 0.1), column(0, 0, -0.1), level, white),
        Solid(Sphere(0.3), SUN, level, white),
    ]
    origins = np.hstack([column(0, 0, 0.01), column(0, 1.5, 0.01)])
    shaded, lit = Tracer(solids, 2, 64).radiance(origins, np.hstack([column(0, 0, -1)] * 2))[0]
    assert shaded < 0.4 * lit


def test_the_photos_agree_with_their_poses(tmp_path):
    write_demo_scene(tmp_path, size=64, train_views=5, test_views=2)
    scene = load_scene(SceneSettings(path=tmp_path))
    assert (scene.format, len(scene.train), len(scene.test)) == ("blender", 5, 2)
    red_ball = scene.transform.to_normalised(torch.tensor([[-0.24, -0.52, 0.2]]))
    for view in scene.test[0], scene.train[-1]:  # nothing hides it from the front or from above
        x, y = view.camera.project(red_ball)[0][0].long()
        red, green, blue, alpha = view.photo().pixels[y, x].tolist()
        assert alpha == 255 and red > 1.5 * max(green, blue)
        alphas = view.photo().pixels[..., 3]
        assert alphas[0, 0] == 0 and ((alphas > 0) & (alphas < 255)).sum() > 50  # anti-aliased


def test_true_depth_and_the_reference_lie_on_the_red_ball(tmp_path):
    write_demo_scene(tmp_path, size=64, train_views=8, test_views=1, depth=["test"], reference=True)
    train, (test,) = (
        json.loads((tmp_path / f"transforms_{s}.json").read_text())["frames"] for s in ("train", "test")
    )
    assert not any("depth_file_path" in frame for frame in train)
    scene = load_scene(SceneSettings(path=tmp_path))
    depth = np.asarray(Image.open(tmp_path / test["depth_file_path"])) / 1000
    origins, directions = scene.transform.to_input(scene.test[0].camera).rays()
    alpha = scene.test[0].photo().pixels[..., 3].numpy()
    assert (depth[alpha == 255] > 0).mean() > 0.99 and (depth[alpha == 0] > 0).mean() < 0.01
    hits = (origins.numpy() + depth[..., None] * directions.numpy())[depth > 0]
    reference = read_points(tmp_path / "reference.ply").positions.numpy()
    for points in hits, reference:
        radii = np.linalg.norm(points[points[:, 2] > 0.01] - [-0.24, -0.52, 0.2], axis=1)
        assert (radii < 0.25).sum() > 50 and np.abs(radii[radii < 0.25] - 0.2).max() < 1e-3
    assert not ((reference[:, 2] < -0.01) & (np.hypot(*reference.T[:2]) < 1)).any()  # the unseen underside
