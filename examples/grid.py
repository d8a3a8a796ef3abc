"""Trains a voxel grid with `recon.march_rays` and MaskedAdam, on RGBA photos in Blender's format.

recon demo && python examples/grid.py scenes/demo 1000
"""

import json
import math
import sys
from pathlib import Path

import imageio.v3 as iio
import torch

from recon import VoxelGrid, march_rays
from recon.optim import MaskedAdam


def pixels(split: str) -> torch.Tensor:
    """(views, H, W, 3, 3): each pixel's colour over black, and its ray's origin and direction."""
    found, listing = [], json.loads((folder / f"transforms_{split}.json").read_text())
    for frame in listing["frames"]:
        rgba = torch.tensor(iio.imread((folder / frame["file_path"]).with_suffix(".png"), mode="RGBA")) / 255
        height, width, _ = rgba.shape
        focal, pose = (
            width / 2 / math.tan(listing["camera_angle_x"] / 2),
            torch.tensor(frame["transform_matrix"]),
        )
        y, x = torch.meshgrid(*(torch.arange(n) + 0.5 - n / 2 for n in (height, width)), indexing="ij")
        directions = torch.stack([x, -y, torch.full_like(x, -focal)], 2) / focal @ pose[:3, :3].T
        found.append(
            torch.stack([rgba[..., :3] * rgba[..., 3:], pose[:3, 3].expand_as(directions), directions], 2)
        )
    return torch.stack(found)


def squared_error(batch: torch.Tensor) -> torch.Tensor:
    color, origins, directions = batch.unbind(-2)
    return (march_rays(grid, origins, directions).color - color).square().mean()


folder, steps, side = Path(sys.argv[1]), int(sys.argv[2]), 48
torch.manual_seed(0)
log_density = torch.full((side, side, side), -5.0, requires_grad=True)
colors = torch.zeros(side, side, side, 3, requires_grad=True)
grid = VoxelGrid(log_density, colors, low=[-1.5] * 3, high=[1.5] * 3, min_alpha=1e-3)
optimizer = MaskedAdam([log_density, colors], lr=0.3, eps=1e-15, skip_zero_grad=True)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.1 ** (1 / steps))
train = pixels("train").view(-1, 3, 3)

for _ in range(steps):
    optimizer.zero_grad()
    squared_error(train[torch.randint(len(train), (2048,))]).backward()
    optimizer.step()  # leaves alone the voxels that no ray touched
    schedule.step()

with torch.no_grad():
    psnr = torch.stack([-10 * squared_error(view).log10() for view in pixels("test")]).mean()
print(f"{psnr:.2f} dB on the test views")
