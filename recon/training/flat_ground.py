"""Depth maps for the plain parts of the ground. Photos do not say where those are, but their edges do."""

import logging
import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from recon.calibration.recipe import SketchSize
from recon.calibration.sketches import Sketch
from recon.console import percent
from recon.data.sampling import spread_views
from recon.data.scene import DepthMap, Photo, View
from recon.export.depth_views import DepthView
from recon.export.ground import USUAL_VIEWS, Ground, ground_in
from recon.field.protocol import Job
from recon.subject.picture import plain_regions

SKETCH = SketchSize(side=128, points=8000, steps=500, sh_degree=0)
BLUR, RIM = 0.6, 2  # pixels
PLAIN, EDGE = 0.015, 0.03  # of a channel's change from one pixel to the next
ON_GROUND = 0.02  # either side of it, in the normalised frame
LEAST_SHARE, FEWEST_PIXELS = 0.4, 10  # of a region's rim, on the ground; the rest may be what stands on it

log = logging.getLogger(__name__)


def views_with_ground(job: Job) -> list[View] | None:
    """The training views with such maps, from a sketch of the scene. None if it has no ground."""
    if job.scene.train[0].photo().pixels.shape[2] == 4:  # the subject has been cut out
        return None
    sketch = Sketch(job, SKETCH)
    field, cameras = sketch.drawn(sketch.views), [view.camera for view in sketch.views]
    seen = {view: DepthView.of(field, view.camera) for view in sketch.views}
    ground = ground_in(
        [seen[view] for view in spread_views(sketch.views, USUAL_VIEWS)], cameras, job.scene.up
    )
    if ground is None:
        log.info("Found no ground or table to keep flat (train.geometry)")
        return None
    maps = [plain_ground(view.photo(), depths, ground) for view, depths in seen.items()]
    share = np.mean([(one > 0).mean() for one in maps])
    log.info(
        "Plain ground or table fills %s of the photos, and is kept flat (train.geometry)", percent(share)
    )
    return [
        replace(view, depth=partial(_as_map, one)) for view, one in zip(job.scene.train, maps, strict=True)
    ]


def _as_map(depth: np.ndarray) -> DepthMap:
    """The rest has no confidence but still counts, or a patch would pull the harder for being small."""
    values = torch.from_numpy(depth).float()
    return DepthMap(values.where(values > 0, 1), (values > 0).float())


def plain_ground(photo: Photo, seen: DepthView, ground: Ground) -> np.ndarray:
    """(H, W): the ground's depth in the plain regions whose rims lie on it, and else 0."""
    regions, slopes = plain_regions(photo.pixels.numpy() / 255, BLUR, PLAIN)
    rims = ndimage.maximum_filter(regions, 2 * RIM + 1) * ((slopes > EDGE) & seen.depth.isfinite().numpy())
    origins, directions = (each.numpy() for each in seen.camera.rays())
    eye, rises = ground.heights(origins), directions @ ground.normal
    is_on = np.abs(eye + seen.depth.nan_to_num(0, 0).numpy() * rises) < ON_GROUND
    on, whole = (np.bincount(each.ravel(), minlength=regions.max() + 1) for each in (rims * is_on, rims))
    is_ground = on > np.maximum(LEAST_SHARE * whole, FEWEST_PIXELS)
    for number in np.flatnonzero(is_ground):  # a single line may as well be the foot of a wall
        is_ground[number] = number > 0 and 2 * _width((rims == number) & is_on) > _width(regions == number)
    return np.divide(-eye, rises, out=np.zeros_like(eye), where=is_ground[regions] & (eye * rises < 0))


def _width(pixels: np.ndarray) -> float:
    """Their standard deviation, in the direction where it is least."""
    return math.sqrt(abs(np.linalg.eigvalsh(np.cov(np.nonzero(pixels), bias=True))[0]))
