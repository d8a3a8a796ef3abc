"""The subject as a field of its own, which carries its silhouette to any view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor
from tqdm import trange

from recon.data.camera import Camera, fitted
from recon.data.sampling import generator_for
from recon.data.scene import Photo, Points, Scene, View
from recon.field.protocol import Color, Field, Job
from recon.points import Gaussians, PointField, PointLearner, PointSettings
from recon.points.batches import ImageSchedule
from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.gaussians import rotation_matrices
from recon.points.parts import Parts
from recon.points.rates import Rates
from recon.points.renderer import RenderSchedule
from recon.points.strategy import Strategy
from recon.subject.cutouts import Cutout
from recon.subject.hull import SLACK, gaps_to
from recon.subject.picture import RIM, Picture, surface_of
from recon.subject.search import Subject

SHORTENINGS, SHORTENING = 16, 0.3  # at most; of a logarithm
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


@dataclass
class _Sizes:
    longest: Tensor  # (N, 1): logarithms


class _NoGrowth(Strategy[_Sizes]):
    """A Gaussian that grew along the cameras' rays would stick out on a side that they do not see."""

    def start(self, cloud: Cloud, confidence: Tensor, context: Context) -> _Sizes:
        return _Sizes(cloud.gaussians.log_scales.detach().amax(1, keepdim=True))

    def after_step(self, cloud: Cloud, state: _Sizes, context: Context) -> None:
        cloud.gaussians.log_scales.clamp_(max=state.longest)


@dataclass(frozen=True)
class Cutter:
    whole: Field
    subject: Subject
    background: Color

    @cached_property
    def part(self) -> Field:
        part = self.whole.only(self.subject.kept).unfilled()
        if isinstance(part, PointField) and not self.subject.is_all:
            is_within = partial(self.subject.hull.contains, slack=2 * SLACK)
            return replace(part, gaussians=tucked_in(part.gaussians, is_within))
        return part

    def cutout(self, picture: Picture) -> Cutout:
        camera = picture.camera
        _, solid = self._surface(camera)
        # The picture's edges place the outline, but a plain part that is like the backdrop stays.
        silhouette = picture.snapped(solid) | (gaps_to(~solid) > 2 * RIM)
        silhouette &= gaps_to(solid) <= 2 * RIM
        own, whole = (field.render(camera, self.background) for field in (self.part, self._clear))
        first, mean, behind = (
            self._clear.render_surface(camera).depth.cpu(),
            whole.depth.cpu(),
            own.depth.cpu(),
        )
        # Through fog, most of the light still comes from the subject.
        is_covered = (first < (1 - IN_FRONT) * behind) & (mean < first + (behind - first) / 4)
        is_other = (whole.color - own.color).abs().amax(2).cpu() > OTHER_COLOR
        hidden = (gaps_to(~silhouette) > RIM) & is_covered & is_other
        return Cutout.of(silhouette, gaps_to(hidden) <= 2 * RIM)

    def seeds(self, pictures: Sequence[Picture], most: int) -> Tensor:
        """(N, 6): positions on its surface, and their colours."""
        found = []
        for picture in pictures:
            hits, solid = self._surface(picture.camera)
            found.append(torch.cat([hits, picture.color], 2)[solid])
        rows = torch.cat(found)
        return rows[torch.randperm(len(rows), generator=generator_for(0, "subject"))[:most]]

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
        parts = Parts(dome=None, images=images, render=render, rates=REFIT_RATES, strategy=_NoGrowth())
        learner = PointLearner(settings, job, parts=parts)
        for step in trange(REFIT_STEPS, desc="Refitting the subject", leave=False, disable=None):
            learner.step(step, step / REFIT_STEPS)
        return replace(learner.field, multipliers=None)

    @cached_property
    def _clear(self) -> Field:
        return self.whole.only(self.subject.kept | ~self.subject.fog)

    def _surface(self, camera: Camera) -> tuple[Tensor, Tensor]:
        hits, solid = surface_of(self.part, camera)
        return hits, solid.masked_scatter(solid, self.subject.hull.contains(hits[solid], SLACK))

    def _view(self, name: str, camera: Camera) -> View:
        cutout, camera = (
            self.cutout(Picture.rendered(self.whole, camera, self.background)),
            fitted(camera, REFIT_SIDE),
        )
        pixels = (255 * self.whole.render(camera, self.background).color).round().byte().cpu()
        return View.from_photo(name, camera, cutout.of_photo(Photo(pixels)))


def tucked_in(gaussians: Gaussians, is_within: Callable[[Tensor], Tensor]) -> Gaussians:
    """Shortens those whose longest axis sticks out of a region, as a spike or a haze."""
    means, log_scales = gaussians.means.cpu(), gaussians.log_scales.cpu().clone()
    axes, rows = rotation_matrices(gaussians.quaternions).cpu(), torch.arange(len(means))
    for _ in range(SHORTENINGS):
        lengths, longest = log_scales[rows].max(1)
        reach = 2 * lengths.exp()[:, None] * axes[rows, :, longest]
        is_out = ~(is_within(means[rows] + reach) & is_within(means[rows] - reach))
        rows = rows[is_out]
        log_scales[rows, longest[is_out]] -= SHORTENING
    return replace(gaussians, log_scales=log_scales.to(gaussians.log_scales))
