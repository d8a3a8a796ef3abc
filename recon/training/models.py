"""The representations that can be trained, by the name that `model` gives them."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from recon.field.protocol import Field, Job, Learner, State
from recon.training.seeding import dense_points, seed_points
from recon.training.settings import Settings

MODELS = {  # module, field, learner
    "voxel": ("recon.voxel", "VoxelField", "VoxelLearner"),
    "points": ("recon.points", "PointField", "PointLearner"),
}


def field_class(model: str) -> type[Field]:
    module, field, _ = MODELS[model]
    return getattr(import_module(module), field)


def make_learner(settings: Settings, job: Job, state: State | None = None, strategy: Any = None) -> Learner:
    own, start = getattr(settings, settings.model), settings.points.start
    if state is None and own.preset == "none" and (settings.model == "voxel" or start == "auto"):
        job = replace(job, scene=replace(job.scene, points=dense_points(job)))
    wants_seeds = start == "voxel" or (start == "auto" and job.scene.points is None and own.preset == "none")
    if settings.model == "points" and state is None and wants_seeds:
        job = replace(job, scene=replace(job.scene, points=seed_points(job)))
    module, _, learner = MODELS[settings.model]
    if settings.model == "points" and own.preset != "none":
        module, learner = f"{module}.published", "PublishedLearner"
    return getattr(import_module(module), learner)(own, job, state)
