"""Small clouds, fitted quickly. With few points, they show what the photos share."""

from collections.abc import Sequence
from dataclasses import replace

from recon.calibration.recipe import RECIPE, SketchSize
from recon.calibration.shrinking import all_shrunken
from recon.data.scene import View
from recon.field.protocol import Field, Job
from recon.init.initializer import Initializer
from recon.points import PointLearner, PointSettings
from recon.points.parts import Parts
from recon.points.renderer import RenderSchedule
from recon.points.strategy import DefaultStrategy
from recon.points.strategy.bounds import Bounds


class Sketch:
    """It is drawn in rounds, between which the views may be corrected."""

    def __init__(self, job: Job, size: SketchSize) -> None:
        growth = max(len(job.scene.train) / RECIPE.sketched_views, 1)
        self._steps, points = round(growth * size.steps), round(growth * size.points)
        self.views = all_shrunken(job.scene.train, size.side)
        self._job = Job(job.scene, job.background, job.device, steps=self._steps)  # alike for every seed
        self._settings = PointSettings(
            sh_degree=size.sh_degree,
            coarse_to_fine=False,
            max_points=points,
        )
        self._parts = Parts(
            initializer=Initializer(size=1.0),
            dome=None,
            render=RenderSchedule(dropout=0),
            strategy=DefaultStrategy(interval=self._steps // 10, bounds=Bounds(extra_decay=0)),
        )
        self._learner: PointLearner | None = None
        self._step = 0

    def drawn(self, views: Sequence[View], until: float = 1.0) -> Field:
        job = replace(self._job, scene=replace(self._job.scene, train=list(views)))
        state = None if self._learner is None else self._learner.state_dict()
        self._learner = PointLearner(self._settings, job, state, self._parts)
        while self._step < round(until * self._steps):
            self._learner.step(self._step, self._step / self._steps)
            self._step += 1
        return self._learner.field
