"""`scene.subject`: finds the subject in a quick sketch of the scene, and cuts it out of every photo."""

import logging
from dataclasses import replace
from functools import partial
from statistics import fmean

import torch
from tqdm import tqdm

from recon.calibration.recipe import SketchSize
from recon.calibration.shrinking import shrunken
from recon.calibration.sketches import Sketch
from recon.console import percent
from recon.data.scene import Scene, View
from recon.export.ground import find_ground
from recon.export.pictures import spread
from recon.field.protocol import Job
from recon.field.ranks import Ranks
from recon.init.search import seed_points
from recon.subject.cutouts import Cutout, Cutouts
from recon.subject.cutting import Cutter
from recon.subject.picture import Picture
from recon.subject.search import VIEWS, find_subject

SKETCH = SketchSize(side=200, points=20_000, steps=800, sh_degree=1)
PICTURE_SIDE = 330  # of a square with as many pixels

log = logging.getLogger(__name__)


def find_cutouts(scene: Scene, job: Job) -> Cutouts:
    """Only the training views decide what the subject is. The test views are cut for their scores."""
    log.info("Training a small model first, to find the subject (scene.subject)")
    job = replace(job, scene=replace(scene, test=[]), ranks=Ranks(), seed=0)
    sketch = Sketch(replace(job, scene=replace(job.scene, points=scene.points or seed_points(job))), SKETCH)
    field = sketch.drawn(sketch.views)

    def picture(view: View) -> Picture:
        small = shrunken(view, PICTURE_SIDE)
        return Picture.of(small.camera, small.photo().composite(job.background))

    pictures = [picture(scene.train[number]) for number in spread(len(scene.train), VIEWS)]
    find_plane = partial(find_ground, cameras=[view.camera for view in scene.train], up=scene.up)
    subject = find_subject(field, pictures, find_plane)
    cutter = Cutter(field, subject, job.background)

    def cut(views: list[View]) -> dict[str, Cutout]:
        return {
            v.name: cutter.cutout(picture(v)) for v in tqdm(views, "Cutting out", leave=False, disable=None)
        }

    train, plane = cut(scene.train), subject.support
    share = fmean(float(cutout.planes()[0].mean()) for cutout in train.values())
    log.info("The subject fills %s of a photo on average, and the rest is left out", percent(share))
    support = None if plane is None else torch.tensor([*plane.normal, plane.level], dtype=torch.float64)
    return Cutouts(train, cut(scene.test), cutter.seeds(pictures, SKETCH.points), support)
