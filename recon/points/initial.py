"""The first Gaussians of a run."""

import math
from dataclasses import replace

import torch
from scipy.spatial import KDTree
from torch import Tensor

from recon.background.dome import Dome, PhotoDome, sky_dome
from recon.data.sampling import generator_for
from recon.data.scene import Points
from recon.init.initializer import Initializer
from recon.init.model import confidence_of
from recon.points.context import Context
from recon.points.gaussians import SH_0, Gaussians
from recon.points.order import spatial_order
from recon.points.shapes import camera_distances

THINNING = 1.5  # how strongly the choice among too many points favours those with room around them
LARGEST_SPACING = 0.05  # of 1, or of a distant point's distance
FIRST_FOCAL = 100  # pixels, about that of the images on which training starts


def first_gaussians(initializer: Initializer, context: Context) -> tuple[Gaussians, Tensor]:
    """Those to train, on the job's device, and each one's confidence."""
    job, background, generator = context.job, context.background, generator_for(context.job.seed, "start")
    scene = replace(job.scene, points=None) if context.settings.start == "random" else job.scene
    budget, limit = context.budget, context.point_budget.most
    points, most = initializer.points(scene, budget, limit, background.kind == "none", generator)
    gaussians, confidence = initial_gaussians(points, most, context.cameras, initializer, generator)
    if points.splat is None:
        pixel = camera_distances(gaussians.means, context.cameras) / min(context.focal, FIRST_FOCAL)
        gaussians.log_scales.clamp_(min=(initializer.least_pixels * pixel).log())
    if background.sky is not None:
        dome = _of_dome(sky_dome(background.sky.cpu(), scene.train, budget // 4))
        gaussians = Gaussians.cat([gaussians, dome])
        confidence = torch.cat([confidence, torch.zeros(len(dome))])
    order = spatial_order(gaussians.means)
    return gaussians.map(lambda tensor: tensor[order].to(job.device)), confidence[order].to(job.device)


def fixed_background(dome: PhotoDome | None, context: Context) -> Gaussians | None:
    """Gaussians that are part of the field but never trained, since surfaces would let them show through."""
    scene = context.job.scene
    is_trained = scene.points is not None and scene.points.splat is not None
    if dome is None or is_trained or not context.background.has_gaps or context.budget < dome.least_budget:
        return None
    return _of_dome(dome.behind(scene)).map(lambda tensor: tensor.to(context.job.device))


def _of_dome(dome: Dome) -> Gaussians:
    count = len(dome.positions)
    return Gaussians(
        means=dome.positions,
        log_scales=torch.full((count, 3), math.log(dome.size)),
        quaternions=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        opacity_logits=torch.full((count, 1), 4.0),
        sh_dc=(dome.colors - 0.5) / SH_0,
        sh_rest=torch.zeros(count, 3, 15),
    )


def initial_gaussians(
    points: Points, most: int, cameras: Tensor, initializer: Initializer, generator: torch.Generator
) -> tuple[Gaussians, Tensor]:
    """At most `most` Gaussians, and each one's confidence. `cameras` are positions."""
    remoteness = _remoteness(points.positions, cameras)
    # Where there are too many, crowded points are the first to go: they add least.
    room = _spacing(points.positions, LARGEST_SPACING * remoteness) / remoteness
    draws = torch.empty(len(points)).exponential_(generator=generator)
    chosen = (draws / room**THINNING).argsort(stable=True)[:most]
    means, confidence, count = points.positions[chosen], confidence_of(points)[chosen], len(chosen)
    if points.splat is not None:
        return Gaussians.from_tensors(
            {name: tensor[chosen] for name, tensor in points.splat.items()}, means=means
        ), confidence
    colors = torch.full((count, 3), 0.5) if points.colors is None else points.colors[chosen]
    spacing = _spacing(means, LARGEST_SPACING * remoteness[chosen])
    gaussians = Gaussians(
        means=means,
        log_scales=(initializer.size * spacing).log()[:, None].repeat(1, 3),
        quaternions=torch.nn.functional.normalize(torch.randn(count, 4, generator=generator), dim=1),
        opacity_logits=torch.full((count, 1), initializer.opacity).logit(),
        sh_dc=(colors - 0.5) / SH_0,
        sh_rest=torch.zeros(count, 3, 15),
    )
    return gaussians, confidence


def _remoteness(means: Tensor, cameras: Tensor) -> Tensor:
    """(N,): 1 for a subject, 1 or 2 for the ground under a flight, and for a background its distance."""
    order, distances = spatial_order(means), torch.empty(len(means))
    distances[order] = camera_distances(means[order], cameras)[:, 0]
    return means.norm(dim=1).minimum(distances + 1).clamp(min=1)


def _spacing(means: Tensor, largest: Tensor) -> Tensor:
    """The RMS distance to three neighbours."""
    order = spatial_order(means)  # in any other order, a large tree's time goes to cache misses
    ordered = means[order].numpy()
    distances = KDTree(ordered, balanced_tree=False).query(ordered, k=4, workers=torch.get_num_threads())[0]
    spacing = torch.empty(len(means))
    spacing[order] = torch.from_numpy(distances[:, 1:]).square().mean(1).sqrt().float()
    return spacing.clamp(min=1e-4).minimum(largest)
