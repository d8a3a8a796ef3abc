"""Antialiased Gaussians, made to look alike in a viewer that has no such mode.

That viewer widens each splat by a share of a pixel without fading it, so no Gaussians are right at every
size. These are a compromise between the photos' size and `ZOOM` times that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import torch
from torch import Tensor

from recon.data.camera import Camera, fitted
from recon.data.sampling import shuffled_index, uniform_numbers
from recon.export.asset import Asset
from recon.export.pictures import progress
from recon.field.protocol import Color
from recon.kernels.workspace import Workspace
from recon.optim import PerPointAdam
from recon.points import Gaussians, PointField
from recon.points.blending import Blending, blend
from recon.points.projector import Projection
from recon.points.shapes import camera_distances
from recon.points.splats import screen_blur

BAKED_BLUR = 0.2  # px²
ZOOM = 4
# Of the error at that zoom. It falls with the steps, so that what they gain goes to the photos' size.
ZOOM_WEIGHT, ZOOM_WEIGHT_POWER = 8.0, -0.3
TRAINING_STEPS_A_STEP, FEWEST_STEPS = 20, 50  # fewer add more noise than they remove
PIXELS_A_GAUSSIAN = 4  # larger pictures are sampled
# The means' rate is in pixels.
RATES = {"means": 0.1, "log_scales": 0.04, "quaternions": 0.01, "opacity_logits": 0.15, "sh_dc": 0.02}


def plain_splats(
    asset: Asset, steps: int | None = None, before_step: Callable[[], None] = lambda: None
) -> PointField:
    """Its Gaussians, converted if they are antialiased. `steps` are by default a share of training's."""
    field, cameras = asset.splats, asset.all_cameras()
    assert field is not None
    if not field.antialiased:
        return field
    if steps is None:
        share = asset.trained_steps // TRAINING_STEPS_A_STEP
        steps = share if share >= FEWEST_STEPS else 0
    positions = torch.tensor([camera.position.tolist() for camera in cameras])
    pixels = camera_distances(field.gaussians.means, positions) / median(camera.fx for camera in cameras)
    gaussians = _faded(field.gaussians, pixels.clamp(min=1e-12))
    if steps:
        gaussians = _refitted(gaussians, field.gaussians, cameras, pixels, steps, before_step)
    return PointField(gaussians)


def _faded(gaussians: Gaussians, pixels: Tensor) -> Gaussians:
    """Bakes antialiasing's factor into the opacities. `pixels` (N, 1) are a pixel's width at each."""

    def squared_area(variances: Tensor) -> Tensor:  # of its outline, as a mean over directions
        return (variances * variances.roll(1, 1)).sum(1, keepdim=True)

    variances = (2 * (gaussians.log_scales - pixels.log()).clamp(max=15)).exp()
    fading = (squared_area(variances) / squared_area(variances + BAKED_BLUR)).sqrt()
    logits = (fading * gaussians.opacity_logits.sigmoid()).logit(1e-6)
    return replace(gaussians, opacity_logits=logits, antialiased=False)


def _refitted(
    start: Gaussians,
    original: Gaussians,
    cameras: Sequence[Camera],
    pixels: Tensor,
    steps: int,
    before_step: Callable[[], None],
) -> Gaussians:
    """Descends on the squared difference from the original's renders, at the two sizes in turn."""
    fitting = {name: getattr(start, name).clone() for name in RATES}
    gaussians = replace(start, **fitting)
    gradients = gaussians.map(torch.zeros_like)
    for name, tensor in fitting.items():
        tensor.grad = getattr(gradients, name)
    groups = [
        {"params": [tensor], "per_point_lr": pixels if name == "means" else None}
        for name, tensor in fitting.items()
    ]
    optimizer = PerPointAdam(groups, betas=(0.6, 0.99), eps=1e-15, per_row_steps=True, skip_nonfinite=True)
    own_room, target_room = Workspace(pixels.device), Workspace(pixels.device)
    for step in progress(range(steps), "Converting Gaussians", "step"):
        before_step()
        zoom, weight = (ZOOM, ZOOM_WEIGHT * steps**ZOOM_WEIGHT_POWER) if step % 2 else (1, 1)
        red, green, blue, across, down = uniform_numbers(0, "converting", step, 5)
        photo = cameras[shuffled_index(0, step, len(cameras))]
        sample = fitted(photo, math.sqrt(PIXELS_A_GAUSSIAN * len(gaussians)))
        sample = replace(sample, cx=sample.cx + across - 0.5, cy=sample.cy + down - 0.5)
        view = sample, zoom * photo.width / sample.width, (red, green, blue)
        target = _drawn(original, *view, target_room)[1].image
        projection, blending = _drawn(gaussians, *view, own_room)
        d_splats, seen = blending.backward(weight * (blending.image - target))
        projection.backward(d_splats, seen, gradients)
        for group, rate in zip(optimizer.param_groups, RATES.values(), strict=True):
            group["lr"] = rate * (1 - step / steps)
        rows = seen.nonzero()[:, 0]
        optimizer.step(visible=dict.fromkeys(fitting.values(), rows), assume_distinct=True, clear_grad=True)
    return gaussians.map(Tensor.detach)


def _drawn(
    gaussians: Gaussians, camera: Camera, stride: float, background: Color, workspace: Workspace
) -> tuple[Projection, Blending]:
    """Every `stride`-th pixel of a larger picture, which costs no more than the camera's own."""
    blur = screen_blur(gaussians.antialiased) / stride**2
    projection = Projection(gaussians, camera, workspace, blur=blur, antialiased=gaussians.antialiased)
    return projection, blend(projection.splats, (camera.width, camera.height), background, workspace, 1e-3)
