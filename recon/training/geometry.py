"""Which losses on geometry a run trains on. docs/geometry.md explains them.

None compares neighbouring views: PGSR's patch correlation took 20 to 50% more time for at most 6% less error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from recon.data.sampling import uniform_numbers
from recon.field.loss import KernelLoss, Loss
from recon.field.protocol import Job
from recon.learning.few_photos import are_few
from recon.losses.depth import DepthLoss
from recon.losses.surface import normal_kernel, normal_loss, spread_kernel, spread_loss
from recon.training.flat_ground import views_with_ground
from recon.training.settings import Settings

GEOMETRY_TERMS = ("depth", "ground", "spread", "normals")
SPARSE_UNTIL = 0.3
SURFACES_FROM = 0.2  # once the field has a shape to make thin


@dataclass(frozen=True)
class Weights:
    """Beside each field's own photometric loss."""

    metric: float
    metric_spread: float  # so that the surface lies at the mean depth, which is what the maps hold
    relative: float
    sparse: float
    spread: float  # the rest is for `train.geometry`
    normals: float
    ground: float
    share: float = 1  # of the steps that have those three
    spread_limit: float = math.inf  # these two, unless metric depth holds the surface in its place
    deepest: float = math.inf


WEIGHTS = {
    "points": Weights(
        metric=2,
        metric_spread=1,
        relative=1,
        sparse=0,  # Gaussians start at a model's points, and gain nothing by being held to them
        spread=1.25,
        normals=0.08,
        ground=1,
        share=0.5,
        spread_limit=0.01,
        deepest=1.05,
    ),
    "voxel": Weights(
        metric=0.3, metric_spread=0.5, relative=0.05, sparse=0.1, spread=0.1, normals=0, ground=0.1
    ),
}


def geometry_losses(job: Job, settings: Settings) -> tuple[Loss, ...]:
    """None at all, unless depth supervises or `train.geometry` is set. A paper's preset takes no depth."""
    weights, views, spreads, is_measured = WEIGHTS[settings.model], job.scene.train, [], False
    losses: list[Loss] = []
    read = next((view.depth for view in views if view.depth), None)
    if read and getattr(settings, settings.model).preset == "none":
        first = read()
        loss = DepthLoss(views, first.kind, job.device)
        depth = partial(KernelLoss, "depth", loss, kernel=loss.kernel)
        if first.sparse:
            if weights.sparse and are_few(views):
                losses.append(depth(lambda at: weights.sparse * (at < SPARSE_UNTIL)))
        elif is_measured := first.kind == "metric":
            losses.append(depth(weights.metric))
            spreads.append(_surface_weight(weights.metric_spread, 1))
            weights = replace(weights, spread_limit=math.inf, deepest=math.inf)
        else:
            losses.append(depth(weights.relative))
    if settings.train.geometry:
        in_turns = partial(_surface_weight, share=weights.share)
        spreads.append(in_turns(weights.spread))
        if weights.normals:
            twin, kernel = (partial(each, deepest=weights.deepest) for each in (normal_loss, normal_kernel))
            losses.append(KernelLoss("normals", twin, in_turns(weights.normals), kernel=kernel))
        if not is_measured and (grounded := views_with_ground(job)):
            loss = DepthLoss(grounded, "metric", job.device)
            losses.append(KernelLoss("ground", loss, in_turns(weights.ground), kernel=loss.kernel))
    if spreads:
        losses.append(_spread(spreads, weights.spread_limit, weights.deepest))
    return tuple(losses)


def _spread(weights: list[Callable[[float], float]], limit: float, deepest: float) -> Loss:
    twin, kernel = (partial(each, limit=limit, deepest=deepest) for each in (spread_loss, spread_kernel))
    return KernelLoss("spread", twin, lambda at: max(weight(at) for weight in weights), kernel=kernel)


def _surface_weight(weight: float, share: float) -> Callable[[float], float]:
    """The steps are drawn by their progress, which every rank agrees on."""

    def at(progress: float) -> float:
        (draw,) = uniform_numbers(0, "surfaces", round(progress * 2**40), 1)
        return weight * (progress >= SURFACES_FROM and draw < share)

    return at
