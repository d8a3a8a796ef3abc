"""Renderings as 8-bit pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from recon.data.camera import Camera
from recon.field.protocol import Color
from recon.field.surface import Surface

RAMP = np.array([(24, 20, 70), (92, 36, 130), (184, 60, 104), (246, 140, 40), (250, 240, 150)])  # low to high


def to_bytes(values: Tensor) -> np.ndarray:
    """From [0, 1]."""
    return (255 * values.detach().nan_to_num().clamp(0, 1)).round().byte().cpu().numpy()


def paint_normals(surface: Surface, camera: Camera, background: Color) -> np.ndarray:
    """(H, W, 3) bytes, as in a normal map: red is to the camera's right, green up and blue towards it."""
    axes = surface.normals.new_tensor(camera.world_from_camera[:3, :3] * [1, -1, -1])
    colors = (1 + surface.normals @ axes) / 2
    return to_bytes(colors.where(surface.depth[..., None] > 0, colors.new_tensor(background)))


def spread(count: int, most: int) -> list[int]:
    """Up to so many numbers below `count`, evenly from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def progress(views: Sequence, label: str, unit: str = "view") -> tqdm:
    return tqdm(views, label, unit=unit, leave=False, disable=None)


@dataclass(frozen=True)
class ColorScale:
    """Paints values along `RAMP`, from `dark` to `bright`; either may be the larger."""

    dark: float
    bright: float

    @classmethod
    def spanning(cls, values: Tensor) -> "ColorScale":
        """From the 1st to the 99th percentile."""
        if len(values) == 0:
            return cls(0.0, 1.0)
        low, high = np.percentile(values.cpu().numpy(), [1, 99]).tolist()
        margin = max(
            0.0, 0.01 * abs(low) + 1e-9 - (high - low) / 2
        )  # or equal values would show their rounding
        return cls(low - margin, high + margin)

    def reversed(self) -> "ColorScale":
        return ColorScale(self.bright, self.dark)

    def paint(self, values: Tensor, alpha: Tensor, background: Color) -> np.ndarray:
        """(H, W, 3) bytes."""
        position = ((values - self.dark) / (self.bright - self.dark)).nan_to_num().clamp(0, 1)
        stops = np.linspace(0, 255, len(RAMP))
        table = np.stack([np.interp(np.arange(256), stops, channel) for channel in RAMP.T / 255], 1)
        colors = values.new_tensor(table)[(255 * position).long()]
        return to_bytes(torch.lerp(colors.new_tensor(background), colors, alpha[..., None]))
