"""A long flight that comes with poses and nothing else."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from recon.data import Points
from recon.data.sampling import subject_pixels
from recon.field.protocol import Job
from recon.init.distant import with_distant_points
from recon.init.search import seed_points
from recon.points import PointLearner, PointSettings
from recon.points.shapes import camera_distances, camera_positions
from recon.voxel.bounds import find_space
from recon.voxel.settings import VoxelSettings
from tests.data import captures
from tests.data.flights import HEIGHT, WIDTH, flight, ground_photo
from tests.field.scenes import WHITE, fit

ALTITUDE = 40


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder, cameras = tmp_path_factory.mktemp("flight"), flight(1, 90, height=ALTITUDE)
    frames = []
    for number, camera in enumerate(cameras):
        captures.save(folder / (name := f"images/{number:02}.png"), ground_photo(camera, ALTITUDE))
        pose = {"file_path": name, "transform_matrix": captures.opengl(camera)}
        frames.append(pose | captures.json_intrinsics(camera))
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}))
    return captures.load(folder)


def test_the_photos_alone_give_its_unit_and_its_vertical(scene):
    assert ALTITUDE * scene.transform.scale == pytest.approx(1 / 1.5, rel=0.1)
    np.testing.assert_allclose(scene.up, (0, 0, 1), atol=0.01)


def test_points_start_on_the_ground_and_draw_it_all_along(scene):
    job = Job(scene, WHITE, torch.device("cpu"), steps=270)
    job = replace(job, scene=replace(scene, points=seed_points(job)))
    field = fit(PointLearner(PointSettings(), job), 270)
    for view in scene.train[1:-1:4]:
        seen = field.render(view.camera, WHITE)
        assert seen.depth.median() / scene.transform.scale == pytest.approx(ALTITUDE, rel=0.1)
        assert seen.alpha.median() > 0.5


def test_voxels_start_above_the_ground(scene):
    space = find_space(scene, VoxelSettings(), True, 16)
    assert space.near / scene.transform.scale < ALTITUDE / 2


def test_every_part_of_the_ground_has_a_camera_near_it(scene):
    ground = torch.tensor([[0, y, 0] for y in np.linspace(-500, 500, 20_000)])
    distances = camera_distances(scene.transform.to_normalised(ground), camera_positions(scene.train))
    assert distances.min() / scene.transform.scale > ALTITUDE - 0.1
    assert distances.max() / scene.transform.scale < 1.1 * ALTITUDE


def test_a_model_may_grow_with_the_ground_that_was_flown(scene):
    assert subject_pixels(scene.train[:10]) == WIDTH * HEIGHT < subject_pixels(scene.train) / 2


def test_no_sky_is_put_under_the_ground(scene):
    assert len(with_distant_points(Points(torch.zeros(1, 3)), scene)) == 1
