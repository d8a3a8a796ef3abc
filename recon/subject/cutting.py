"""The subject as a field of its own, which carries its silhouette to any view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from tqdm import trange

from recon.data.camera import Camera, fitted
from recon.data.scene import Photo, Points, Scene, View
from recon.field.protocol import Color, Field, Job
from recon.points import PointField, PointLearner, PointSettings
from recon.points.batches import ImageSchedule
from recon.points.gaussians import rotation_matrices
from recon.points.parts import Parts
from recon.points.rates import Rates
from recon.points.renderer import RenderSchedule
from recon.points.strategy import Strategy
from recon.subject.cutouts import Cutout
from recon.subject.hull import SLACK, gaps_to
from recon.subject.picture import RIM, Picture, surface_of
from recon.subject.search import Subject

IN_FRONT = 0.03  # of the subject's depth
OTHER_COLOR = 0.2
REFIT_STEPS, REFIT_SIDE = 300, 800
REFIT_RATES = Rates(
    means=0,
    log_scales=0.03,
    quaternions=0.005,
    opacity_logits=0.1,
    sh_dc=0.02,
    sh_rest=0.01,
    others_final=0.1,
)


@dataclass(frozen=True)
class Cutter:
    whole: Field
    subject: Subject
    background: Color

    @cached_property
    def part(self) -> Field:
        """Without the large Gaussians that would stick out of the subject as spikes."""
        kept = self.subject.kept
        if isinstance(self.whole, PointField) and not self.subject.is_all:
            gaussians = self.whole.only(kept).gaussians.map(Tensor.cpu)
            axes = rotation_matrices(gaussians.quaternions) * gaussians.log_scales.exp()[:, None]
            longest = axes[torch.arange(len(axes)), :, gaussians.log_scales.argmax(1)]
            ends = [
                self.subject.hull.contains(gaussians.means + end, 2 * SLACK) for end in (longest, -longest)
            ]
            kept = kept.masked_scatter(kept, ends[0] & ends[1])
        return self.whole.only(kept).unfilled()

    def cutout(self, picture: Picture) -> Cutout:
        camera = picture.camera
        hits, solid = surface_of(self.part, camera)
        solid = solid.masked_scatter(solid, self.subject.hull.contains(hits[solid], SLACK))
        # The picture's edges place the outline, but a plain part that is like the backdrop stays.
        silhouette = picture.snapped(solid) | (gaps_to(~solid) > 2 * RIM)
        silhouette &= gaps_to(solid) <= 2 * RIM
        own, whole = (field.render(camera, self.background) for field in (self.part, self.whole))
        first, mean, behind = (
            self.whole.render_surface(camera).depth.cpu(),
            whole.depth.cpu(),
            own.depth.cpu(),
        )
        # Through fog, most of the light still comes from the subject.
        is_covered = (first < (1 - IN_FRONT) * behind) & (mean < first + (behind - first) / 4)
        is_other = (whole.color - own.color).abs().amax(2).cpu() > OTHER_COLOR
        hidden = (gaps_to(~silhouette) > RIM) & is_covered & is_other
        return Cutout.of(silhouette, gaps_to(hidden) <= 2 * RIM)

    def refitted(self, cameras: Sequence[Camera]) -> Field:
        """The `part`. Gaussians lean on the fog before them and the scene behind, so they are fitted again,
        in place, to the whole field's renders within the silhouettes."""
        if self.subject.is_all or not isinstance(self.part, PointField):
            return self.part
        tensors = self.part.gaussians.map(Tensor.cpu).tensors()
        points = Points(tensors.pop("means"), splat=tensors)
        scene = Scene(
            [self._view(str(number), camera) for number, camera in enumerate(cameras)], points=points
        )
        job = Job(scene, self.background, self.part.positions().device, steps=REFIT_STEPS)
        settings = PointSettings(
            max_points=len(points), point_rate="none", coarse_to_fine=False, antialiased=self.part.antialiased
        )
        render = RenderSchedule(degree=lambda _: 3, dropout=0)
        images = ImageSchedule(random_background_until=1)
        parts = Parts(dome=None, images=images, render=render, rates=REFIT_RATES, strategy=Strategy())
        learner = PointLearner(settings, job, parts=parts)
        for step in trange(REFIT_STEPS, desc="Refitting the subject", leave=False, disable=None):
            learner.step(step, step / REFIT_STEPS)
        return replace(learner.field, multipliers=None)

    def _view(self, name: str, camera: Camera) -> View:
        cutout, camera = (
            self.cutout(Picture.rendered(self.whole, camera, self.background)),
            fitted(camera, REFIT_SIDE),
        )
        pixels = (255 * self.whole.render(camera, self.background).color).round().byte().cpu()
        return View.from_photo(name, camera, cutout.of_photo(Photo(pixels)))
