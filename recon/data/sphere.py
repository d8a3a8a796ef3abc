"""The equirectangular camera, and the six pinhole views that stand for it wherever a field is drawn."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from recon.data.camera import Camera
from recon.data.scene import Photo

_TURNS = {
    "front": (0, 0),
    "right": (0, 90),
    "back": (0, 180),
    "left": (0, -90),
    "up": (90, 0),
    "down": (-90, 0),
}
FACES = {name: Rotation.from_euler("xy", turn, degrees=True).as_matrix() for name, turn in _TURNS.items()}
REACH = 2  # of the bicubic filter, in pixels


class Panorama(Camera):
    """Columns are longitudes and rows are latitudes, with z in the middle. Depths are along the rays."""

    @classmethod
    def at(cls, world_from_camera: np.ndarray, width: int, height: int) -> Self:
        return cls(
            width, height, width / math.tau, height / math.pi, width / 2, height / 2, world_from_camera
        )

    def directions(self, pixels: Tensor) -> Tensor:
        around, down = self._normalised(pixels).unbind(-1)
        return torch.stack([around.sin() * down.cos(), down.sin(), around.cos() * down.cos()], -1)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        pose = points.new_tensor(self.camera_from_world)
        local = points @ pose[:3, :3].T + pose[:3, 3]
        x, y, z = local.unbind(-1)
        pixels = self.cx + self.fx * x.atan2(z), self.cy + self.fy * y.atan2(x.hypot(z))
        return torch.stack(pixels, -1), local.norm(dim=-1)

    def face(self, name: str, degrees: float = 90) -> Camera:
        """A side of the cube around it. It is as sharp in its middle, and sharper beyond."""
        slope, pose = math.tan(math.radians(degrees) / 2), self.world_from_camera.copy()
        side = max(1, round(2 * self.fx * slope))
        pose[:3, :3] = pose[:3, :3] @ FACES[name]
        return Camera(side, side, side / 2 / slope, side / 2 / slope, side / 2, side / 2, pose)


def with_faces_joined(cameras: Mapping[str, Camera]) -> dict[str, Camera]:
    """By view name, with the panorama `a` in the place of `a.front` and its five fellows."""
    joined = {}
    for name, camera in cameras.items():
        stem, _, face = name.rpartition(".")
        if face not in FACES or not all(f"{stem}.{other}" in cameras for other in FACES):
            joined[name] = camera
        elif face == "front":
            joined[stem] = Panorama.at(camera.world_from_camera, *size_for(camera))
    return joined


def size_for(face: Camera) -> tuple[int, int]:
    """Of a panorama that is as sharp as this face."""
    height = round(face.width * math.pi / 2)
    return 2 * height, height


def cut_face(photo: Photo, name: str, camera: Camera) -> Photo:
    """What that face of a panorama shows, at the camera's size."""
    height, width, channels = photo.pixels.shape
    rays = camera.directions(camera.pixel_centres("cpu"))
    pixels = Panorama.at(np.eye(4), width, height).project(rays @ rays.new_tensor(FACES[name]).T)[0]
    grid = 2 * (pixels + REACH) / pixels.new_tensor([width + 2 * REACH, height + 2 * REACH]) - 1

    def sampled(plane: Tensor) -> Tensor:
        return grid_sample(_continued(plane).float()[None], grid[None], "bicubic", "border", False)[0, 0]

    planes = photo.pixels.unbind(-1)
    if channels == 4:
        alpha = sampled(planes[3])
        faces = [*(sampled(plane.float() * planes[3]) / alpha.clamp(min=0.5) for plane in planes[:3]), alpha]
    else:
        faces = list(map(sampled, planes))
    ignore = None if photo.ignore is None else sampled(photo.ignore.byte()).abs() > 0.01
    values = torch.stack(faces, -1).round_().clamp_(0, 255).byte()
    return Photo(values, ignore if ignore is not None and ignore.any() else None)


def _continued(plane: Tensor) -> Tensor:
    """(1, H + 2 REACH, W + 2 REACH): with what lies across the poles and the seam."""
    over, under = (rows.flip(0).roll(plane.shape[1] // 2, 1) for rows in (plane[:REACH], plane[-REACH:]))
    return pad(torch.cat([over, plane, under])[None], (REACH, REACH), "circular")
