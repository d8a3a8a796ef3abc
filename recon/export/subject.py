"""Finds what the cameras were pointed at: the surface that most of them have in their picture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recon.data.camera import Camera
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.depth_views import surface_points
from recon.export.paths import is_one_sided, level_axes
from recon.export.regions import Cylinder

FRAMED = 0.8  # the subject is in this share of the pictures that its best-framed part is in
FEWEST_PICTURES = 0.4  # if nothing is in this share of all pictures, the cameras had no one subject
MIDDLE = 0.4  # of a picture's width and height
REACH, ONE_SIDED_REACH = 0.9, 0.45  # the subject's largest radius, over its distance from the cameras
MARGIN = 0.1  # of the radius

Place = tuple[float, float, float]  # on a surface, in the normalised frame


def subject_mask(asset: Asset, keep: Sequence[Place] = (), remove: Sequence[Place] = ()) -> Tensor:
    """(primitives,) bool, for `Field.only`. Raises `InputError` if there is no subject.

    The objects at `keep` take the place of what the cameras point at, and those at `remove` are left out.
    """
    hits, places = surface_points(asset.field, asset.sample(48, 240)), asset.field.positions().cpu()
    region = find_subject(hits, asset.sample(150), asset.up)
    centres = np.array([*(keep or [region.centre]), *remove])
    inside = torch.stack([replace(region, centre=centre).contains(places) for centre in centres]).any(0)
    return inside & (torch.cdist(places, places.new_tensor(centres)).argmin(1) < max(len(keep), 1))


def find_subject(hits: np.ndarray, cameras: Sequence[Camera], up: np.ndarray) -> Cylinder:
    """An upright cylinder around it. `hits` (N, 3) are where the cameras' pixels end."""
    shares = _framed_shares(torch.from_numpy(hits), cameras).numpy()
    best = np.percentile(shares, 98) if len(hits) else 0
    if best < FEWEST_PICTURES:
        raise InputError(
            f"--subject found none: hardly anything is in more than {best:.0%} of the photos. Use --bounds."
        )
    axes = np.column_stack([*level_axes(up, cameras[0].position), up])
    core = hits[shares >= FRAMED * best]
    # Cameras on one side all frame the background too, so keep to what is near the middles of their pictures.
    centrality = _framed_shares(torch.from_numpy(core), cameras, MIDDLE).numpy()
    middle = np.median(core[centrality >= FRAMED * np.percentile(centrality, 99)], axis=0)
    reach = np.median([np.linalg.norm(camera.position - middle) for camera in cameras])
    reach *= ONE_SIDED_REACH if is_one_sided(cameras, up) else REACH
    distances = np.linalg.norm(core - middle, axis=1)
    core = core[distances <= max(reach, np.percentile(distances, 10))] @ axes
    low, high = np.percentile(core, [0.1, 99.9], axis=0)
    centre = (low + high) / 2
    centre[:2] = np.percentile(core[:, :2], [2, 98], axis=0).mean(0)
    radius = max(np.percentile(np.linalg.norm(core[:, :2] - centre[:2], axis=1), 98), 1e-3)
    size = np.array([2 * radius, 2 * radius, high[2] - low[2]]) + 2 * MARGIN * radius
    return Cylinder(axes @ centre, size, axes)


def _framed_shares(points: Tensor, cameras: Sequence[Camera], part: float = 1) -> Tensor:
    """(N,): the share of cameras that have each point, hidden or not, in that middle part of their view."""
    counts = torch.zeros(len(points))
    for camera in cameras:
        pixels, depths = camera.project(points)
        offsets = 2 * pixels / pixels.new_tensor([camera.width, camera.height]) - 1
        counts += (depths > 0) & (offsets.abs() < part).all(1)
    return counts / len(cameras)
