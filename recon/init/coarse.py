"""Points from a few seconds of the coarse voxel stage."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from recon.data.sampling import generator_for
from recon.data.scene import Points, View
from recon.field.optimizer_settings import OptimizerSettings
from recon.field.protocol import Job
from recon.voxel.coarse import CoarseSurface

SIDE = 96  # of the grid of rays through each view
LEAST_ALPHA = 0.3  # of a ray that gives a point
SPREAD = 0.01  # in depth, since the surface is only good to about a cell
CONFIDENCE = 4.0  # for each factor of e in the rate


def coarse_points(job: Job, views: list[View]) -> Points | None:
    """Points on the coarse surface, with the photos' colours and view counts as confidence; None if it
    is empty."""
    plain = replace(job, scene=replace(job.scene, train=views), optimizer=OptimizerSettings(), losses=())
    origins, directions, colors = map(torch.cat, zip(*(_rays(view, SIDE) for view in views), strict=True))
    depths, alpha, rates = CoarseSurface(plain).hits(origins, directions)
    hit = (alpha > LEAST_ALPHA) & (rates > 0)
    if not hit.any():
        return None
    depths *= 1 + SPREAD * torch.randn(len(depths), generator=generator_for(job.seed, "seeds"))
    confidence = CONFIDENCE * (rates[hit] / rates[hit].median()).log()
    return Points((origins + directions * depths[:, None])[hit], colors[hit], confidence=confidence)


def _rays(view: View, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The origins, directions and colours of about side² pixels, less the clear and the ignored ones."""
    camera, photo = view.camera, view.photo()
    stride = max(round(math.sqrt(camera.width * camera.height) / side), 1)
    small = camera.resized(math.ceil(camera.width / stride), math.ceil(camera.height / stride))
    scale = torch.tensor([camera.width / small.width, camera.height / small.height])
    columns, rows = (small.pixel_centres() * scale).long().unbind(2)
    pixels = photo.pixels[rows, columns] / 255
    used = (pixels[..., 3:] > 0.5).all(2)
    if photo.ignore is not None:
        used &= ~photo.ignore[rows, columns]
    origins, directions = small.rays()
    return origins[used], directions[used], pixels[used][:, :3]
