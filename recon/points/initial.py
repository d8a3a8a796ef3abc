"""The first Gaussians of a run."""

import math

import torch
from scipy.spatial import KDTree
from torch import Tensor

from recon.data.covering import covering_views
from recon.data.scene import Points, View
from recon.points.densify import spatial_order
from recon.points.gaussians import SH_0, Gaussians
from recon.points.recipe import Recipe
from recon.points.shapes import camera_distances


def confidence_of(points: Points) -> Tensor:
    """(N,): a logit that is 0 for a typical point, and rises with a longer track and a smaller error."""
    if points.confidence is not None:
        return points.confidence.float()
    confidence = torch.zeros(len(points.positions))
    if points.track_length is not None:
        length = points.track_length.float().clamp(min=1)
        confidence += 2 * (length / length.median()).log()
    if points.error is not None:
        error = points.error.float().clamp(min=0) + 0.1
        confidence -= (error / error.median()).log()
    return confidence


def joined(*parts: Points) -> Points:
    colors = [torch.full((len(part), 3), 0.5) if part.colors is None else part.colors for part in parts]
    confidence = torch.cat([confidence_of(part) for part in parts])
    return Points(torch.cat([part.positions for part in parts]), torch.cat(colors), confidence=confidence)


def trusted(points: Points, recipe: Recipe, generator: torch.Generator) -> Points:
    """Part of a dense cloud, drawn by the rank of its stated confidence.

    Its strays have the most room around them, so `initial_gaussians` would keep them first.
    """
    if points.confidence is None:
        return points
    ranks = torch.searchsorted(points.confidence.sort().values, points.confidence.contiguous(), right=True)
    luck = torch.empty(len(points)).exponential_(generator=generator)
    order = (luck / (ranks / len(points)) ** recipe.trust_exponent).argsort(stable=True)
    return points.select(order[: math.ceil(recipe.trusted_share * len(points))])


def initial_gaussians(
    points: Points, most: int, cameras: Tensor, recipe: Recipe, generator: torch.Generator
) -> tuple[Gaussians, Tensor]:
    """At most `most` Gaussians, and each one's confidence. `cameras` are positions."""
    remoteness = _remoteness(points.positions, cameras)
    # Where there are too many, crowded points are the first to go: they add least.
    room = _spacing(points.positions, recipe.largest_spacing * remoteness) / remoteness
    luck = torch.empty(len(points)).exponential_(generator=generator)
    chosen = (luck / room**recipe.thinning).argsort(stable=True)[:most]
    means, confidence, count = points.positions[chosen], confidence_of(points)[chosen], len(chosen)
    if points.splat is not None:
        return Gaussians(means, **{name: tensor[chosen] for name, tensor in points.splat.items()}), confidence
    colors = torch.full((count, 3), 0.5) if points.colors is None else points.colors[chosen]
    spacing = _spacing(means, recipe.largest_spacing * remoteness[chosen])
    gaussians = Gaussians(
        means=means,
        log_scales=(recipe.initial_size * spacing).log()[:, None].repeat(1, 3),
        quaternions=torch.nn.functional.normalize(torch.randn(count, 4, generator=generator), dim=1),
        opacity_logits=torch.full((count, 1), recipe.initial_opacity).logit(),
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


def random_points(views: list[View], count: int, recipe: Recipe, generator: torch.Generator) -> Points:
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
        near, far = view.depth_range or recipe.random_depths
        depth = 1 / torch.empty(share, 1).uniform_(1 / far, 1 / near, generator=generator)
        pose = torch.tensor(camera.world_from_camera, dtype=torch.float32)
        positions.append((directions * depth) @ pose[:3, :3].T + pose[:3, 3])
        colors.append(pixels[chosen, :3] / 255)
    return Points(positions=torch.cat(positions), colors=torch.cat(colors))
