"""Finds a scene's kind, its bounds, and near and far, from the cameras and photos."""

import logging

import numpy as np
import torch
from torch import Tensor

from recon.background.model import background_kind
from recon.data.camera import Camera
from recon.data.normalise import capture_radius, closest_depth, ranges_in_view
from recon.data.scene import Scene
from recon.field.protocol import Color
from recon.voxel.settings import VoxelSettings
from recon.voxel.space import Kind, Space, box_frame, size_for

FAR = 1e3  # stands for infinity in the normalised frame
FORWARD_DEGREES = 25  # a forward capture's cameras look within this of one direction,
FORWARD_SLOPE = 1.5  # and see no further aside than this x/z
INNER_SIZE = 0.45  # half the side of an unbounded scene's box, in the capture's radii
OBJECT_NEAR = 0.1  # what cameras see is about 1 from them
FORWARD_NEAR, UNBOUNDED_NEAR = 0.8, 0.6  # of the nearest depth that any view has
NEAREST_DEPTH = 0.4  # where no view has one

log = logging.getLogger(__name__)


def find_space(scene: Scene, settings: VoxelSettings, background: Color, resolution: int) -> Space:
    kind, cameras = kind_of(scene, settings, background), [view.camera for view in scene.train]
    nears = [view.depth_range[0] for view in scene.train if view.depth_range]
    nearest = min(nears or [NEAREST_DEPTH, closest_depth(ranges_in_view(cameras, scene.points))])
    near = (
        settings.near * scene.transform.scale
        if settings.near
        else {
            "bounded": min(OBJECT_NEAR, UNBOUNDED_NEAR * nearest),
            "forward": FORWARD_NEAR * nearest,
            "unbounded": UNBOUNDED_NEAR * nearest,
        }[kind]
    )
    far = settings.far * scene.transform.scale if settings.far else FAR
    near = min(near, far / 2)
    if kind == "forward":
        frame, shape = _perspective(cameras, near, far)
        near /= 1 if settings.near else 2  # the grid's own front plane does the clipping
    else:
        size = INNER_SIZE * capture_radius(cameras) if kind == "unbounded" else _object_radius(cameras)
        half = torch.full((3,), size, dtype=torch.float64)
        low, high = (
            torch.from_numpy(scene.transform.to_normalised(np.array(settings.bounds)))
            if settings.bounds
            else (-half, half)
        )
        frame, shape = box_frame(low, high), high - low
        if kind == "unbounded" and not settings.bounds:
            frame[:3, :3] = frame[:3, :3] @ _axes_along(scene.up)  # floors then fill the fewest cells
    space = Space(kind, frame, near, far, size_for(kind, shape, resolution))
    log_space(space, scene, "Coarse")
    return space


def log_space(space: Space, scene: Scene, stage: str) -> None:
    """In the input's coordinates, as the settings take them."""
    scale = scene.transform.scale
    line = f"{stage} grid: {space.kind}, {' × '.join(map(str, space.cells.tolist()))} cells"
    far = "unlimited" if space.far == FAR else f"{space.far / scale:.4g}"
    line += f", near {space.near / scale:.4g}, far {far}"
    if space.kind != "forward":
        inverse = space.frame.inverse()
        centre, reach = inverse[:3, 3], inverse[:3, :3].abs().sum(1)
        corners = scene.transform.to_input(torch.stack([centre - reach, centre + reach]))
        line += f", bounds {corners.numpy().round(max(0, 3 + round(np.log10(scale)))).tolist()}"
    log.info(line)


def kind_of(scene: Scene, settings: VoxelSettings, background: Color) -> Kind:
    if settings.kind != "auto":
        return settings.kind
    if background_kind(scene, background) != "none":
        return "bounded"
    forwards = np.stack([view.camera.world_from_camera[:3, 2] for view in scene.train])
    mean = forwards.mean(0)
    narrow = max(float(_corner_directions(view.camera).abs().max()) for view in scene.train) < FORWARD_SLOPE
    agree = (forwards @ mean).min() > np.cos(np.radians(FORWARD_DEGREES)) * np.linalg.norm(mean)
    stay_in_front = np.ptp([view.camera.position @ mean for view in scene.train]) < 1  # unlike on a walk
    return "forward" if agree and narrow and stay_in_front and not settings.bounds else "unbounded"


def _corner_directions(camera: Camera) -> Tensor:
    corners = [[0, 0], [camera.width, 0], [0, camera.height], [camera.width, camera.height]]
    return camera.directions(torch.tensor(corners, dtype=torch.float64))


def _object_radius(cameras: list[Camera]) -> float:
    """How far from the centre the cameras see, corner to corner."""
    reaches = [
        float(_corner_directions(camera)[:, :2].norm(dim=1).max()) * np.linalg.norm(camera.position)
        for camera in cameras
    ]
    return float(np.clip(np.median(reaches), 0.02, 1.5 * capture_radius(cameras)))


def _axes_along(direction: np.ndarray) -> Tensor:
    """Rows of a rotation whose last is `direction`."""
    first = np.cross(direction, np.eye(3)[np.abs(direction).argmin()])
    first /= np.linalg.norm(first)
    return torch.from_numpy(np.stack([first, np.cross(direction, first), direction]))


def _perspective(cameras: list[Camera], near: float, far: float) -> tuple[Tensor, Tensor]:
    """The frame of (x/z, y/z, −1/z) in the mean camera, around all that the cameras see, and its
    proportions."""
    poses = torch.from_numpy(np.stack([camera.world_from_camera for camera in cameras]))
    left, _, right = torch.linalg.svd(poses[:, :3, :3].mean(0))
    mean = torch.eye(4, dtype=torch.float64)
    mean[:3, :3], mean[:3, 3] = left @ right, poses[:, :3, 3].mean(0)
    poses = mean.inverse() @ poses
    origins = poses[:, None, :3, 3]
    directions = torch.stack([_corner_directions(camera) for camera in cameras]) @ poses[:, :3, :3].mT
    directions = directions / directions[..., 2:].clamp(min=0.2)
    front = max(near + float(origins[..., 2].min()), 0.25 * near)
    depths = (min(1.5 * front, far), far)
    plane = torch.cat(
        [(origins + directions * (z - origins[..., 2:]))[..., :2].flatten(0, 1) / z for z in depths]
    )
    low = torch.cat([plane.amin(0), torch.tensor([-1 / front])])
    high = torch.cat([plane.amax(0), torch.tensor([-1 / far])])
    divide = torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, -1], [0, 0, 1, 0]], dtype=torch.float64)
    shape = high - low
    # Depth needs only as many cells as the cameras' parallax can tell apart.
    baseline = (origins.amax(0) - origins.amin(0))[0, :2].max()
    shape[2] = (shape[2] * baseline).clamp(0.1 * shape[:2].max(), shape[:2].max())
    return box_frame(low, high) @ divide @ mean.inverse(), shape
