"""Cameras that are no orbit, over the ground at z = 0."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from recon.data import Camera

WIDTH, HEIGHT = 32, 24


def flight(rows, columns, step=0.3, height=1.0, pitch=90, headings=(0,), wobble=0.0):
    """Rows along y, `step` heights apart. Each row takes the next of the `headings`, in degrees from y."""
    random, cameras = np.random.default_rng(0), []
    for row in range(rows):
        turn = Rotation.from_euler("xz", [-90 - pitch, headings[row % len(headings)]], degrees=True)
        for column in range(columns):
            pose = np.eye(4)
            pose[:3, :3] = (
                turn * Rotation.from_rotvec(random.normal(0, math.radians(wobble), 3))
            ).as_matrix()
            pose[:3, 3] = height * np.array(
                [step * (row - (rows - 1) / 2), step * (column - (columns - 1) / 2), 1]
            )
            cameras.append(Camera(WIDTH, HEIGHT, 28, 28, WIDTH / 2, HEIGHT / 2, pose))
    return cameras


def turned(cameras, rotation):
    poses = (np.vstack([rotation @ camera.world_from_camera[:3], [0, 0, 0, 1]]) for camera in cameras)
    return [replace(camera, world_from_camera=pose) for camera, pose in zip(cameras, poses, strict=True)]


def ground_photo(camera, grain=1.0):
    """(H, W, 3) bytes: mottled ground that never repeats, with blotches about a tenth of `grain` wide."""
    origins, directions = camera.rays()
    places = origins - origins[..., 2:] / directions[..., 2:] * directions
    waves = 14 / grain * torch.randn(3, 36, generator=torch.Generator().manual_seed(0))
    colors = 0.5 + 0.06 * (places @ waves).sin().unflatten(2, (3, 12)).sum(3)
    return (255 * colors.clamp(0, 1)).byte().numpy()
