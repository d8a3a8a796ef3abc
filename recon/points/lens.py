"""Cameras as the kernels take them."""

from functools import lru_cache

import torch

from recon.data.camera import Camera
from recon.kernels.structs import Arguments, pack
from recon.points import splats as s

NEAR = 0.02  # in the normalised frame, where cameras are about 1 from the scene's centre


def plane_limits(camera: Camera) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The least and greatest (x/z, y/z) at which the projection is exact; it is linear beyond them.

    Without a limit, Gaussians beside the camera would smear across the image. A pinhole's limit is the same
    for all ordinary images, so a crop renders as that part of the whole. A lens model holds only near
    its image.
    """
    if camera.lens.kind == "pinhole":
        x = 1.3 * max(1.0, camera.cx / camera.fx, (camera.width - camera.cx) / camera.fx)
        y = 1.3 * max(1.0, camera.cy / camera.fy, (camera.height - camera.cy) / camera.fy)
        return (-x, -y), (x, y)
    grid = torch.cartesian_prod(torch.linspace(0, camera.width, 9), torch.linspace(0, camera.height, 9))
    plane = camera.directions(grid.double())[:, :2].nan_to_num().clamp(-20, 20)
    low, high = plane.amin(0), plane.amax(0)
    margin = 0.02 * (high - low)
    return tuple((low - margin).tolist()), tuple((high + margin).tolist())


@lru_cache(maxsize=8192)
def camera_arguments(camera: Camera, device: torch.device) -> Arguments:
    low, high = plane_limits(camera)
    return pack(
        "CameraArgs",
        device,
        rotation=tuple(camera.camera_from_world[:3, :3].flat),
        translation=tuple(camera.camera_from_world[:3, 3]),
        position=tuple(camera.position),
        focal=(camera.fx, camera.fy),
        centre=(camera.cx, camera.cy),
        low=low,
        high=high,
        near=NEAR,
        coefficients=camera.lens.coefficients,
        lens=getattr(s, camera.lens.kind.upper()),
        width=camera.width,
        height=camera.height,
    )
