"""Points for a scene of which nothing is known but its cameras."""

import math

import torch

from recon.data.covering import covering_views
from recon.data.scene import Points, View

DEPTHS = 0.6, 1.6  # where a view's are unknown


def random_points(views: list[View], count: int, generator: torch.Generator) -> Points:
    """Points at random depths behind random opaque pixels, in those pixels' colours."""
    views = covering_views(views, 32)
    positions, colors = [], []
    for view in views:
        camera, photo, share = view.camera, view.photo(), math.ceil(count / len(views))
        pixels = photo.pixels.flatten(0, 1)
        usable = pixels[:, 3] > 127 if pixels.shape[1] == 4 else torch.ones(len(pixels), dtype=torch.bool)
        if photo.ignore is not None:
            usable &= ~photo.ignore.flatten()
        candidates = usable.nonzero()[:, 0] if usable.any() else torch.arange(len(pixels))
        chosen = candidates[torch.randint(len(candidates), (share,), generator=generator)]
        directions = camera.directions(torch.stack([chosen % camera.width, chosen // camera.width], 1) + 0.5)
        near, far = view.depth_range or DEPTHS
        depth = 1 / torch.empty(share, 1).uniform_(1 / far, 1 / near, generator=generator)
        pose = torch.tensor(camera.world_from_camera, dtype=torch.float32)
        positions.append((directions * depth) @ pose[:3, :3].T + pose[:3, 3])
        colors.append(pixels[chosen, :3] / 255)
    return Points(positions=torch.cat(positions), colors=torch.cat(colors))
