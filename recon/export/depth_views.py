"""A field's depth as one camera sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d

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
        farthest = max_pool2d(torch.where(solid, depth, 0)[None], 3, 1, 1)[0]
        nearest = -max_pool2d(torch.where(solid, -depth, -torch.inf)[None], 3, 1, 1)[0]
        smooth = farthest - nearest < 2 * STEEPEST * depth / camera.fx
        depth = torch.where(solid, torch.where(smooth, depth, torch.nan), torch.inf)
        return cls(
            camera, depth, (255 * color / alpha.clamp_min(0.5)[..., None]).round().clamp(0, 255).byte()
        )

    def hits(self) -> Tensor:
        """(N, 3): where its pixels end."""
        origins, directions = self.camera.rays()
        return (origins + directions * self.depth[..., None])[self.depth.isfinite()]

    def clearance(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """How far each point is in front of what this view sees there (NaN if unknown), and the pixel."""
        pixels, z = self.camera.project(points)
        (x, y), width, height = pixels.unbind(1), self.camera.width, self.camera.height
        inside = (z > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        index = y.clamp(0, height - 1).long() * width + x.clamp(0, width - 1).long()
        places = pixels * pixels.new_tensor([2 / width, 2 / height]) - 1
        between = grid_sample(
            self.depth[None, None], places[None, None], "bilinear", "border", False
        ).flatten()
        depth = torch.where(between.isfinite(), between, self.depth.take(index))
        return torch.where(inside, depth - z, torch.nan), index


def surface_points(field: Field, cameras: Sequence[Camera]) -> np.ndarray:
    """(N, 3): where some of the cameras' pixels end, so that a surface counts as much as it shows."""
    views = (DepthView.of(field, camera) for camera in progress(cameras, "Rendering depth"))
    return torch.cat([view.hits()[::7] for view in views]).numpy()
