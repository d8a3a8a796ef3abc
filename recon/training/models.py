"""The representations that can be trained, by the name that `model` gives them."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from recon.errors import InputError
from recon.field.protocol import Field, Job, Learner, State
from recon.init.search import dense_points, seed_points
from recon.points import PointLearner
from recon.points.parts import PRESETS
from recon.points.strategy import Strategy
from recon.training.distributed import from_first_rank
from recon.training.in_parts import in_parts, number_of_parts
from recon.training.settings import Settings

MODELS = {  # module, field, learner
    "voxel": ("recon.voxel", "VoxelField", "VoxelLearner"),
    "points": ("recon.points", "PointField", "PointLearner"),
}


def field_class(model: str) -> type[Field]:
    module, field, _ = MODELS[model]
    return getattr(import_module(module), field)


def check_strategy(settings: Settings, strategy: object) -> None:
    if strategy is not None and not isinstance(strategy, Strategy):
        raise InputError(
            f"strategy must be an instance of recon.points.strategy.Strategy, not {strategy!r:.100}."
        )
    if strategy is not None and settings.model != "points":
        raise InputError(
            f"A strategy adds and removes Gaussians, and model: {settings.model} has none. "
            "Set model: points, or give no strategy."
        )


def make_learner(
    settings: Settings, job: Job, state: State | None = None, strategy: Strategy[Any] | None = None
) -> Learner:
    own, count = getattr(settings, settings.model), number_of_parts(settings, job, state)
    if state is None:
        job = _with_first_points(settings, job)
    if count > 1:
        return in_parts(settings, job, count, state, strategy)
    if strategy is not None:
        return PointLearner(own, job, state, replace(PRESETS[own.preset](job), strategy=strategy))
    module, _, learner = MODELS[settings.model]
    return getattr(import_module(module), learner)(own, job, state)


def _with_first_points(settings: Settings, job: Job) -> Job:
    """A published recipe gets only the search that is asked for by name."""
    are_points, points = settings.model == "points", job.scene.points
    start = settings.points.start if are_points else "auto"
    is_automatic = start == "auto" and getattr(settings, settings.model).preset == "none"
    if is_automatic:
        points = dense_points(job, partial(from_first_rank, job.ranks))
    if start == "voxel" or (is_automatic and are_points and points is None):
        points = seed_points(job)
    return replace(job, scene=replace(job.scene, points=points))
