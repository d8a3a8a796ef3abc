"""A field's depth as one camera sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from recon.data.camera import Camera
from recon.export.pictures import progress
from recon.field.protocol import Field

STEEPEST = 12  # depth change per pixel's width; beyond it a pixel straddles two surfaces and lies on neither


@dataclass(frozen=True)
class DepthView:
    camera: Camera
    depth: Tensor  # (H, W): infinite where the pixel is empty, and NaN where it is doubtful
    color: Tensor  # (H, W, 3) bytes

    @classmethod
    def of(cls, field: Field, camera: Camera) -> "DepthView":
        rendering = field.render(camera, (0.0, 0.0, 0.0))
        color, alpha, depth = (
            rendering.color.cpu(),
            rendering.alpha.cpu(),
            field.render_surface(camera).depth.cpu(),
        )
        solid = depth > 0
        farthest, nearest = _largest_around(depth), -_largest_around(torch.where(solid, -depth, -torch.inf))
        smooth = farthest - nearest < 2 * STEEPEST * depth / camera.fx
        depth = torch.where(solid, torch.where(smooth, depth, torch.nan), torch.inf)
        return cls(
            camera, depth, (255 * color / alpha.clamp_min(0.5)[..., None]).round().clamp(0, 255).byte()
        )

    def hits(self, farthest: float = torch.inf) -> Tensor:
        """(N, 3): where its pixels end, if that is at less than this depth."""
        rows, columns = (self.depth < farthest).nonzero().unbind(1)
        local = (
            self.camera.directions(torch.stack([columns, rows], 1) + 0.5) * self.depth[rows, columns, None]
        )
        pose = local.new_tensor(self.camera.world_from_camera)
        return torch.addmm(pose[:3, 3], local, pose[:3, :3].T)

    def contrasts(self) -> Tensor:
        """(N,): the range of the colours around each of its `hits`."""
        ranges = [_largest_around(plane) + _largest_around(-plane) for plane in self.color.float().unbind(2)]
        return torch.stack(ranges).sum(0)[self.depth < torch.inf]

    def clearance(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """How far each point is in front of what this view sees there (NaN if unknown), and the pixel."""
        (x, y, z), (height, width) = _projected(self.camera, points), self.depth.shape
        column, row = x.clamp(0.5, width - 0.5), y.clamp(0.5, height - 0.5)
        inside = (z > 0) & (torch.maximum((x - column).abs(), (y - row).abs()) <= 0.5)
        index = row.long() * width + column.long()
        places = torch.stack([column * (2 / width) - 1, row * (2 / height) - 1], 1)
        between = grid_sample(self.depth[None, None], places[None, None], align_corners=False).flatten()
        depth = torch.where(between < torch.inf, between, self.depth.flatten().index_select(0, index))
        return torch.where(inside, depth - z, torch.nan), index


def _largest_around(image: Tensor) -> Tensor:
    """In each pixel's 3 × 3."""
    image = pad(image, (1, 1, 1, 1), value=-torch.inf)
    image = image[:-2].maximum(image[1:-1]).maximum(image[2:])
    return image[:, :-2].maximum(image[:, 1:-1]).maximum(image[:, 2:])


def _projected(camera: Camera, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's x and y in the picture, and its depth. For a pinhole, one product is far quicker."""
    if camera.lens.kind != "pinhole":
        pixels, z = camera.project(points)
        return pixels[:, 0], pixels[:, 1], z
    intrinsics = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]
    matrix = points.new_tensor(intrinsics @ camera.camera_from_world[:3])
    x, y, z = torch.addmm(matrix[:, 3:], matrix[:, :3], points.T)
    ahead = z.clamp_min(1e-9)
    return x / ahead, y / ahead, z


def surface_points(field: Field, cameras: Sequence[Camera]) -> np.ndarray:
    """(N, 3): where some of the cameras' pixels end, so that a surface counts as much as it shows."""
    views = (DepthView.of(field, camera) for camera in progress(cameras, "Rendering depth"))
    return torch.cat([view.hits()[::7] for view in views]).numpy()
