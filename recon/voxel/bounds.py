"""Lays the grid's space out around the cameras."""

import logging

import numpy as np
import torch

from recon.data.camera import Camera
from recon.data.normalise import capture_radius, closest_depth, ranges_in_view
from recon.data.scene import Scene
from recon.voxel.settings import VoxelSettings
from recon.voxel.space import Kind, Space, box_frame, size_for

FAR = 1e3  # stands for infinity in the normalised frame
NEAR = 0.6  # of the nearest depth that any view has
OBJECT_NEAR = 0.1  # what cameras see is about 1 from them
NEAREST_DEPTH = 0.4  # where no view has one
REACH = 0.25, 0.9  # the least and most of the box's half side, unless the cameras need more

log = logging.getLogger(__name__)


def find_space(scene: Scene, settings: VoxelSettings, is_filled: bool, resolution: float) -> Space:
    """Cells are cubes in a box around the cameras. Beyond it they follow the parallax, so one layout serves
    an orbit, a wall, a room and a walk. An object that does not fill its photos has only a box."""
    cameras = [view.camera for view in scene.train]
    is_bounded = settings.kind == "bounded" or (settings.kind == "auto" and not is_filled)
    kind: Kind = "bounded" if is_bounded else "unbounded"
    axes = np.eye(3)
    if settings.bounds:
        low, high = scene.transform.to_normalised(np.array(settings.bounds))
    elif is_bounded:
        low, high = np.outer([-1, 1], np.full(3, _object_radius(cameras)))
    else:
        axes = _level_axes(cameras, scene.up)
        positions = np.stack([camera.position for camera in cameras]) @ axes.T
        middle, half = (positions.max(0) + positions.min(0)) / 2, np.ptp(positions, axis=0) / 2
        reach = np.clip(2 * np.linalg.norm(half), *REACH)
        low, high = middle - half.clip(reach), middle + half.clip(reach)
    frame = box_frame(torch.from_numpy(low), torch.from_numpy(high))
    frame[:3, :3] = frame[:3, :3] @ torch.from_numpy(axes)
    size = size_for(kind, torch.from_numpy(high - low), resolution)
    return Space(kind, frame, *_near_and_far(scene, settings, is_bounded), size)


def _near_and_far(scene: Scene, settings: VoxelSettings, is_bounded: bool) -> tuple[float, float]:
    cameras, scale = [view.camera for view in scene.train], scene.transform.scale
    nears = [view.depth_range[0] for view in scene.train if view.depth_range]
    near = NEAR * min(nears or [NEAREST_DEPTH, closest_depth(ranges_in_view(cameras, scene.points))])
    near = settings.near * scale if settings.near else min(near, OBJECT_NEAR if is_bounded else near)
    far = settings.far * scale if settings.far else FAR
    return min(near, far / 2), far


def log_space(space: Space, scene: Scene) -> None:
    """In the input's coordinates, as the settings take them."""
    scale, inverse = scene.transform.scale, space.frame.inverse()
    centre, reach = inverse[:3, 3], inverse[:3, :3].abs().sum(1)
    corners = scene.transform.to_input(torch.stack([centre - reach, centre + reach]))
    log.info(
        "The grid is %s, with %s cells at first (voxel.near: %.4g, voxel.far: %s, voxel.bounds: %s)",
        space.kind,
        " × ".join(map(str, space.cells.tolist())),
        space.near / scale,
        "unlimited" if space.far == FAR else f"{space.far / scale:.4g}",
        (corners.numpy().round(max(0, 3 + round(np.log10(scale)))) + 0.0).tolist(),  # no negative zeros
    )


def _object_radius(cameras: list[Camera]) -> float:
    """How far from the centre the cameras see, corner to corner."""
    reaches = []
    for camera in cameras:
        corners = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]]) * torch.tensor([camera.width, camera.height])
        slope = float(camera.directions(corners.double())[:, :2].norm(dim=1).max())
        reaches.append(slope * np.linalg.norm(camera.position))
    return float(np.clip(np.median(reaches), 0.02, 1.5 * capture_radius(cameras)))


def _level_axes(cameras: list[Camera], up: np.ndarray) -> np.ndarray:
    """Rows of a rotation: across the cameras' views or their way, along it, and up.

    Floors and walls then fill the fewest cells, and a walk or a flight has a narrow box.
    """
    level = np.linalg.svd(up[None])[2][1:]
    poses = np.stack([camera.world_from_camera[:3] for camera in cameras])
    lines = np.vstack([poses[:, :, 0], poses[:, :, 3] - poses[:, :, 3].mean(0)]) @ level.T
    first = np.linalg.eigh(lines.T @ lines)[1][:, 1] @ level
    return np.stack([first, np.cross(up, first), up])
