"""Finishes loose cameras against a sketch. Outlines and glossy parts have no tracks, but show there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from recon.calibration.alignment import motion_equations, stacked
from recon.calibration.bundle import Bundle
from recon.calibration.normal_equations import Prior
from recon.calibration.optics import POSE, corrected_camera
from recon.calibration.recipe import RECIPE
from recon.calibration.sketches import Sketch
from recon.data.scene import View
from recon.field.protocol import Field, Job


def polish(bundle: Bundle, job: Job, lens: bool) -> None:
    """Weighs pixels and tracks together. The job's views have the bundle's cameras as they were given."""
    sketch = Sketch(job, RECIPE.polishing_sketch)
    for progress in np.linspace(RECIPE.polished_from, 1, RECIPE.polishing_rounds):
        views = [
            replace(view, camera=corrected_camera(view.camera, row))
            for view, row in zip(sketch.views, bundle.rows, strict=True)
        ]
        evidence = _evidence(sketch.drawn(views, progress), views, bundle.rows[:, POSE], job)
        bundle.adjust(1, True, lens, evidence)


def _evidence(field: Field, views: Sequence[View], poses: np.ndarray, job: Job) -> Prior:
    """Where each view would fit the field best, and how surely."""
    normals, rights, variances = [], [], []
    for view in views:
        photo, rendering = view.photo(), field.render(view.camera, job.background)
        target, used = photo.composite(job.background).to(job.device), torch.ones_like(rendering.alpha)
        if photo.ignore is not None:
            used[photo.ignore] = 0
        equations = motion_equations(view.camera, stacked(rendering, target, used))
        normals.append(equations.normal)
        rights.append(equations.right)
        errors, weights = (rendering.color - target).square().mean(2), used * rendering.alpha
        variances.append(float((errors * weights).sum() / (weights.sum() + 1e-9)))
    changes = np.linalg.solve(normals, np.stack(rights)[..., None])[..., 0]
    precision = np.stack(normals) * RECIPE.pixel_weight / max(float(np.median(variances)), 1e-5)
    return Prior(precision, np.einsum("nij,nj->ni", precision, poses + changes))
