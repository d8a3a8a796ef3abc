"""Which source a scene's points come from, where its own are too few or too many."""

import operator
from itertools import compress

from recon.data.covering import covering_views
from recon.data.normalise import is_wide
from recon.data.sampling import generator_for
from recon.data.scene import Points
from recon.field.protocol import Job
from recon.init.coarse import coarse_points
from recon.init.model import DENSE_FROM, joined, trusted
from recon.init.stereo import Once, parallax_points, swept_points
from recon.learning.few_photos import WITNESSES, Coverage

SEED_VIEWS = 40


def dense_points(job: Job, once: Once = operator.call) -> Points | None:
    """The scene's own points, and where they and the photos are scarce, those that match between photos."""
    own, views = job.scene.points, job.scene.train
    if own is not None and own.splat is not None:
        return own
    if own is not None and len(own) >= DENSE_FROM:
        return trusted(own, generator_for(job.seed, "trust"))
    coverage = Coverage.of(views)
    is_scarce = coverage.scarcity > 0
    if own is None:
        # Training alone does not find the surfaces in a handful of photos, however close together they are.
        is_needed = (is_scarce | (coverage.witnesses <= WITNESSES[0])).mean() > 0.5
        return swept_points(job, views, once) if is_needed else None
    matched = swept_points(job, list(compress(views, is_scarce)), once)
    return own if matched is None else joined(own, matched)


def seed_points(job: Job) -> Points | None:
    """For a scene with no points. A wide capture would have a coarse cell or two for each photo, so its
    photos are matched instead."""
    views, chosen = job.scene.train, covering_views(job.scene.train, SEED_VIEWS)
    if is_wide([view.camera for view in views]) and (points := parallax_points(views, chosen)):
        return points
    return coarse_points(job, chosen)
