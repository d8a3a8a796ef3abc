"""Positions that are longitude, latitude and height."""

import numpy as np
import pytest

from recon.data import Camera
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import load, ring

NOISE = np.random.default_rng(0).normal(size=(12, 3))


def cameras_at(positions, direction):
    return [Camera.look_at(position, position + direction, (0, 0, 1), 16, 12, 40) for position in positions]


def poses(cameras):
    return np.array([camera.world_from_camera for camera in cameras])


GRID = np.array([(30.0 * x, 20.0 * y, 40) for x in range(3) for y in range(4)])
FLIGHTS = {
    "orbits": poses(ring(6, radius=30) + ring(6, radius=40)),
    "level orbit": poses(ring(12, radius=30)),
    "survey": poses(cameras_at(GRID + 0.3 * NOISE, (0, 0, -1))),
    "level survey": poses(cameras_at(GRID, (0, 0, -1))),
}


def write(root, matrices):
    captures.write_transforms(root, [Camera(16, 12, 20, 20, 8, 6, pose) for pose in matrices])
    return root


@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [2, 0, 1, 3]])
@pytest.mark.parametrize("flight", FLIGHTS)
def test_degrees_are_refused_and_metres_are_not(tmp_path, flight, axes):
    matrices = FLIGHTS[flight].copy()
    matrices[:, :3, 3] += (-70.6, -53.4, 500)
    assert load(write(tmp_path, matrices[:, axes])).train
    matrices[:, :3, 3] = FLIGHTS[flight][:, :3, 3] / (66_400, 111_300, 1) + (-70.6, -53.4, 500)
    with pytest.raises(InputError, match=r"longitude and latitude.*UTM"):
        load(write(tmp_path, matrices[:, axes]))


@pytest.mark.parametrize(
    "cameras",
    [
        ring(12, centre=np.array([9, 48, 200]), radius=0.01),
        cameras_at(np.array([(3, 2, z) for z in range(12)]) + 1e-3 * NOISE, (1, 0, 0)),
        cameras_at((3, 2, 1.5) + 1e-3 * NOISE, (1, 0, 0)),
    ],
    ids=["a small thing far from the origin", "a lift", "a tripod"],
)
def test_lengths_that_resemble_degrees(tmp_path, cameras):
    assert len(load(write(tmp_path, poses(cameras))).train) == 12
