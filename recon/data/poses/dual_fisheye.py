"""Stitches pictures of two fisheye circles into panoramas. Placing the halves as photos gives the lenses."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import grid_sample

from recon.data.camera import Camera
from recon.data.photos import read_pixels
from recon.data.sphere import Panorama
from recon.errors import InputError
from recon.sfm.job import Source

HALVES = "front", "back"
FIELD_OF_VIEW = math.radians(195)  # of a circle, as a first guess
AHEAD = 0.85  # of a circle's radius. COLMAP's fisheye ends at 90° from its axis
FITTED = math.radians(80)  # beyond that, a lens goes on as it ends
BLEND = math.radians(2)  # on each side of the seam
JPEG: dict[str, Any] = {"quality": 97, "subsampling": 0}
XMP = b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>"

Place = Callable[[list[Source]], dict[str, Camera]]  # gives the cameras of those that it could place, by name


def stitch(files: list[Path], work: Path, place: Place) -> None:
    """Replaces the files, of one camera and in order. `place` finds its photos in `work`/images."""
    cameras = place(_split(files, work))
    pairs = [[cameras.get(f"{half}-{index}.jpg") for half in HALVES] for index in range(len(files))]
    placed = [(front, back) for front, back in pairs if front and back]
    if not placed:
        raise InputError(
            f"The lenses of {len(files)} dual fisheye pictures could not be found. Both must see the same "
            "things at some time: walk, and turn around once. Or stitch them in the camera's app."
        )
    turns = [front.world_from_camera[:3, :3].T @ back.world_from_camera[:3, :3] for front, back in placed]
    front_from_back = Rotation.from_matrix(turns).mean().as_matrix()
    front, back = placed[0]
    panorama = Panorama.at(np.eye(4), 2 * front.height, front.height)
    rays = panorama.directions(panorama.pixel_centres("cpu"))
    grids = _grid(front, rays), _grid(back, rays @ rays.new_tensor(front_from_back))
    front_share = (0.5 + rays[..., 2] / (2 * BLEND)).clamp(0, 1)
    for file in files:
        ahead, behind = map(_sampled, _halves(file), grids)
        pixels = behind.lerp_(ahead, front_share).round_().clamp_(0, 255).byte().permute(1, 2, 0)
        Image.fromarray(pixels.numpy()).save(file, xmp=XMP, compress_level=1, **JPEG)


def _halves(file: Path) -> tuple[np.ndarray, np.ndarray]:
    pixels = read_pixels(file)[..., :3]
    side = pixels.shape[1] // 2
    return pixels[:, :side], pixels[:, -side:]


def _split(files: list[Path], work: Path) -> list[Source]:
    (folder := work / "images").mkdir(parents=True)
    height, width, _ = _halves(files[0])[0].shape
    y, x = np.ogrid[:height, :width]
    is_ahead = np.hypot(x + 0.5 - width / 2, y + 0.5 - height / 2) < AHEAD * height / 2
    Image.fromarray(is_ahead).save(work / "ahead.png")
    for index, file in enumerate(files):
        for half, pixels in zip(HALVES, _halves(file), strict=True):
            Image.fromarray(pixels).save(folder / f"{half}-{index}.jpg", "JPEG", **JPEG)
    return [
        Source(f"{half}-{index}.jpg", lens, height / FIELD_OF_VIEW, mask="ahead.png")
        for lens, half in enumerate(HALVES)
        for index in range(len(files))
    ]


def _grid(camera: Camera, rays: Tensor) -> Tensor:
    """Where a fisheye shows rays of its own frame, from -1 to 1. Unlike `project`, it reaches past 90°."""
    sideways = rays[..., :2].norm(dim=-1, keepdim=True).clamp_(min=1e-9)
    angles = sideways.atan2(rays[..., 2:])

    def radius(angles: Tensor) -> Tensor:
        return camera.lens.distort(angles.tan() * angles.new_tensor([1, 0]))[..., :1]

    before, last = radius(rays.new_tensor([[FITTED - 0.01], [FITTED]]))
    radii = radius(angles.clamp(max=FITTED)) + (angles - FITTED).clamp(min=0) * (last - before) / 0.01
    width, height, fx, fy, cx, cy = camera.intrinsics[:6]
    pixels = rays[..., :2] / sideways * radii * rays.new_tensor([fx, fy]) + rays.new_tensor([cx, cy])
    return 2 * pixels / rays.new_tensor([width, height]) - 1


def _sampled(pixels: np.ndarray, grid: Tensor) -> Tensor:
    planes = torch.tensor(pixels).permute(2, 0, 1).float()
    return grid_sample(planes[None], grid[None], "bicubic", "border", False)[0]
