"""Trains 3D Gaussians with `recon.rasterization` and `recon.optim`, on RGBA photos in Blender's format.

recon demo && python examples/splats.py scenes/demo 1000
"""

import json
import math
import sys
from pathlib import Path

import imageio.v3 as iio
import torch

from recon import rasterization
from recon.optim import PerPointAdam, clone_rows, keep_rows


def views(split: str) -> list[tuple[torch.Tensor, ...]]:
    found, listing = [], json.loads((folder / f"transforms_{split}.json").read_text())
    for frame in listing["frames"]:
        rgba = torch.tensor(iio.imread((folder / frame["file_path"]).with_suffix(".png"), mode="RGBA")) / 255
        height, width, _ = rgba.shape
        focal = width / 2 / math.tan(listing["camera_angle_x"] / 2)
        viewmat = (torch.tensor(frame["transform_matrix"]) * torch.tensor([1, -1, -1, 1])).inverse()
        intrinsics = torch.tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        found.append((rgba[..., :3] * rgba[..., 3:], viewmat[None], intrinsics[None]))  # over black
    return found


def error(photo: torch.Tensor, *camera: torch.Tensor) -> tuple[torch.Tensor, dict]:
    gaussians = p["means"], p["quats"], p["scales"].exp(), p["opacities"].sigmoid(), p["colors"]
    image, _, meta = rasterization(*gaussians, *camera, photo.shape[1], photo.shape[0], sh_degree=1)
    return image[0] - photo, meta


folder, steps, n = Path(sys.argv[1]), int(sys.argv[2]), 5000
torch.manual_seed(0)
p = {"means": 3 * torch.rand(n, 3) - 1.5, "quats": torch.randn(n, 4), "scales": torch.full((n, 3), -2.7)}
p = torch.nn.ParameterDict(p | {"opacities": torch.full((n,), -2.0), "colors": torch.zeros(n, 4, 3)})
rates = {"means": 3e-3, "quats": 1e-2, "scales": 2e-2, "opacities": 1e-1, "colors": 2e-2}
groups = [{"params": p[name], "lr": rate} for name, rate in rates.items()]
optimizer, train = PerPointAdam(groups, eps=1e-15, per_row_steps=True), views("train")
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.1 ** (1 / steps))

for step in range(1, steps + 1):
    difference, meta = error(*train[torch.randint(len(train), ())])
    optimizer.zero_grad()
    difference.abs().mean().backward()
    optimizer.step(visible=meta["gaussian_ids"])
    schedule.step()
    if step % 100 == 0 and step < 0.7 * steps:  # clone the fifth that the photo pulls hardest, and prune
        clone_rows(optimizer, p, p["means"].grad.norm(dim=1).topk(len(p["means"]) // 5).indices)
        keep_rows(optimizer, p, p["opacities"].sigmoid() > 0.01)

with torch.no_grad():
    psnr = torch.stack([-10 * error(*view)[0].square().mean().log10() for view in views("test")]).mean()
print(f"{psnr:.2f} dB on the test views, with {len(p['means'])} Gaussians")
