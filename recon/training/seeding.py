"""First points for a scene that has none, from a few seconds of the coarse voxel stage."""

import logging
import math
from dataclasses import replace

import torch

from recon.data.scene import Points, View
from recon.field.optimizer import OptimizerSettings
from recon.field.protocol import Job
from recon.field.sampling import generator_for, spread_views
from recon.field.schedule import effort
from recon.voxel import VoxelField, VoxelLearner, VoxelSettings
from recon.voxel.recipe import Recipe

MOST_VIEWS = 40
SIDE = 96  # of the depth maps that points are taken from

log = logging.getLogger(__name__)


def seed_points(job: Job) -> Points | None:
    """Points on the coarse surface, with the photos' colours and view counts as confidence; None if it
    is empty."""
    views = spread_views(job.scene.train, MOST_VIEWS)
    steps = min(math.ceil(200 * effort(job, steps_a_minute=2000) ** 0.5 / job.batches_of_all_ranks), 600)
    log.info("Seeding points from %d steps of a coarse voxel grid", steps)
    coarse_job = replace(job, scene=replace(job.scene, train=views), optimizer=OptimizerSettings())
    learner = VoxelLearner(VoxelSettings(resolution=64), coarse_job, recipe=Recipe())
    for step in range(steps):
        learner.step(step, progress=0.0)
    generator = generator_for(job.seed, "seeds")
    positions, colors, rates = map(
        torch.cat, zip(*(_surface(learner.field, view, generator) for view in views), strict=True)
    )
    return (
        Points(positions, colors, confidence=4 * (rates / rates.median()).log()) if len(positions) else None
    )


def _surface(field: VoxelField, view: View, generator: torch.Generator) -> tuple[torch.Tensor, ...]:
    camera = view.camera
    stride = max(round(math.sqrt(camera.width * camera.height) / SIDE), 1)
    small = camera.resized(math.ceil(camera.width / stride), math.ceil(camera.height / stride))
    rendering, rates = field.render(small, (0.0, 0.0, 0.0)), field.render_rates(small).cpu()
    columns, rows = (
        (small.pixel_centres() * torch.tensor([camera.width / small.width, camera.height / small.height]))
        .long()
        .unbind(2)
    )
    photo = view.photo()
    pixels = photo.pixels[rows, columns] / 255
    hit = (rendering.alpha.cpu() > 0.3) & (rates > 0)
    if pixels.shape[2] == 4:
        hit &= pixels[..., 3] > 0.5
    if photo.ignore is not None:
        hit &= ~photo.ignore[rows, columns]
    origins, directions = small.rays()
    # The coarse surface is only good to about a cell, so the points are spread that much in depth.
    depth = rendering.depth.cpu() * (1 + 0.01 * torch.randn(hit.shape, generator=generator))
    return (origins + directions * depth[..., None])[hit], pixels[..., :3][hit], rates[hit]
