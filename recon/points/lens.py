"""Cameras as the kernels take them."""

from functools import lru_cache

import torch
from torch import Tensor

from recon.data.camera import COEFFICIENT_COUNTS, Camera
from recon.kernels.structs import Arguments, pack
from recon.points import splats as s

NEAR = 0.02  # in the normalised frame, whose unit follows the depths that the cameras see


@lru_cache(maxsize=8192)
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


def camera_values(
    camera: Camera,
    world_from_camera: Tensor | None = None,
    intrinsics: Tensor | None = None,
    distortion: Tensor | None = None,
) -> Tensor:
    """(CAMERA_VALUES,) float64 on the host: all that projection is differentiable by.

    A tensor that is given stands in for that part of the camera.
    """
    lens = camera.lens.coefficients or (0.0,) * COEFFICIENT_COUNTS["opencv"]
    pose = _given_or_own("world_from_camera", world_from_camera, camera.world_from_camera, (4, 4), (3, 4))
    rotation, position = pose[:3, :3].T, pose[:3, 3]
    parts = [
        rotation.flatten(),
        -rotation @ position,
        position,
        _given_or_own("intrinsics", intrinsics, [camera.fx, camera.fy, camera.cx, camera.cy], (4,)),
        _given_or_own("distortion", distortion, lens, (len(lens),)),
    ]
    values = torch.cat(parts)
    return torch.nn.functional.pad(values, (0, s.CAMERA_VALUES - len(values)))


def _given_or_own(name: str, given: Tensor | None, own: object, *shapes: tuple[int, ...]) -> Tensor:
    if given is None:
        return torch.tensor(own, dtype=torch.float64, device="cpu")
    if given.shape not in shapes:
        raise ValueError(f"{name} has shape {tuple(given.shape)}; it must be {' or '.join(map(str, shapes))}")
    return given.to("cpu", torch.float64)


def camera_parts(values: Tensor) -> dict[str, Tensor]:
    """By their names in CameraArgs."""
    names = "rotation", "translation", "position", "focal", "centre", "coefficients"
    starts = [getattr(s, name.upper()) for name in names]
    return dict(zip(names, values.tensor_split(starts[1:]), strict=True))


def camera_arguments(camera: Camera, values: Tensor | None, device: torch.device) -> Arguments:
    if values is None:
        return _own_arguments(camera, device)
    parts = camera_parts(values.detach())
    return _arguments(camera, device, **{name: tuple(part.tolist()) for name, part in parts.items()})


@lru_cache(maxsize=8192)
def _own_arguments(camera: Camera, device: torch.device) -> Arguments:
    pose = camera.camera_from_world
    return _arguments(
        camera,
        device,
        rotation=tuple(pose[:3, :3].flat),
        translation=tuple(pose[:3, 3]),
        position=tuple(camera.position),
        focal=(camera.fx, camera.fy),
        centre=(camera.cx, camera.cy),
        coefficients=camera.lens.coefficients,
    )


def _arguments(camera: Camera, device: torch.device, **parts: tuple[float, ...]) -> Arguments:
    low, high = plane_limits(camera)
    lens = (
        s.FISHEYE if camera.lens.kind == "fisheye" else s.OPENCV if any(parts["coefficients"]) else s.PINHOLE
    )
    size = {"width": camera.width, "height": camera.height}
    return pack("CameraArgs", device, **parts, **size, low=low, high=high, near=NEAR, lens=lens)
