"""The render of a training step, and its backward pass into the cloud."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from recon.field.batch import ImageBatch
from recon.field.render import BatchRendering, RenderGradients
from recon.kernels.variables import Variable, derived
from recon.kernels.workspace import Workspace
from recon.learning.schedule import ramp
from recon.points.batches import Choice, ImageBatches, image_batch
from recon.points.blending import blend
from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.cuda_blending import PairRoom
from recon.points.dropout import Dropout, drop
from recon.points.facets import Facets
from recon.points.projector import Projection
from recon.points.rasterize import split_planes
from recon.points.statistics import ScreenSplats

HARMONICS_RISE = 0.03, 0.09  # in progress
TRANSMITTANCE_FALL = 0.85, 0.97
SIZE_EXPONENT = 0.3  # of the error statistic; 1 would favour small splats as AbsGS does


def rising_degree(context: Context) -> int:
    """By the step too, so that a lengthened run keeps the bands that it has."""
    reached = max(context.progress, context.step / context.usual_batches)
    return round(context.settings.sh_degree * ramp(reached, *HARMONICS_RISE))


class RenderOptions(NamedTuple):
    """All that changes in the render from step to step, besides its batch."""

    degree: int
    min_transmittance: float
    dropout: float  # where photos are scarcest


@dataclass(frozen=True)
class RenderSchedule:
    degree: Callable[[Context], int] = rising_degree
    # Stopping rays early saves time, but the last steps must see the image nearly as a viewer will.
    min_transmittance: float = 5e-3
    transmittance_final: float = 0.1  # a share of that
    dropout: float = 0.4  # where photos are scarcest

    def at(self, context: Context) -> RenderOptions:
        fallen = self.transmittance_final ** ramp(context.progress, *TRANSMITTANCE_FALL)
        dropout = self.dropout * context.overfitting * bool(context.scarcity.any())
        return RenderOptions(self.degree(context), self.min_transmittance * fallen, dropout)


class SplatRenderer:
    """The point field's side of `Step`. `begin` comes before each step."""

    _context: Context

    def __init__(
        self,
        cloud: Cloud,
        batches: ImageBatches,
        schedule: RenderSchedule,
        measure: Callable[[ScreenSplats], Tensor] | None,
    ) -> None:
        self._cloud, self._batches, self._schedule, self._measure = cloud, batches, schedule, measure
        device = cloud.gaussians.means.device
        self._workspace, self.pairs = Workspace(device), PairRoom(device)
        self.options = Variable[RenderOptions]()
        self._choice, self._dropout = Variable[Choice](), Variable[Dropout]()

    def begin(self, context: Context) -> None:
        self._context, self.options.value = context, self._schedule.at(context)

    @property
    def stride(self) -> int:
        return self._batches.stride(self._context)

    def choose(self, number: int) -> Choice:
        """Sets all that varies with the batch, with no work on the device."""
        self._choice.value = self._batches.choose(number, self._context)
        if most := self.options.value.dropout:
            chance = most * float(self._context.scarcity[self._choice.value.view])
            self._dropout.value = Dropout.of_batch(self._context.job.seed, number, chance)
        return self._choice.value

    def batch(self, number: int, progress: float) -> ImageBatch:
        self.choose(number)
        return image_batch(self._choice, self._workspace)

    def render(self, batch: ImageBatch, progress: float, geometry: bool) -> BatchRendering:
        camera, cloud, workspace = batch.camera, self._cloud, self._workspace
        (degree, _, dropout), antialiased = self.options.value, self._context.settings.antialiased
        viewpoint = derived(self._choice, lambda choice: choice.camera)
        blur = derived(self._choice, lambda choice: choice.blur)
        background = derived(self._choice, lambda choice: choice.background)
        least_light = derived(self.options, lambda options: options.min_transmittance)

        projection = Projection(cloud.gaussians, viewpoint, workspace, degree, blur, antialiased=antialiased)
        if dropout:
            drop(projection.splats, self._dropout)
        size = camera.width, camera.height
        facets = Facets(cloud.gaussians, projection, workspace, viewpoint) if geometry else None
        blending = blend(
            projection.splats, size, background, workspace, least_light, geometry, False, self.pairs, facets
        )

        def backward(feedback: RenderGradients) -> None:
            assert feedback.d_planes is not None
            d_splats, seen = blending.backward(feedback.d_planes)
            if facets:
                facets.backward(seen, cloud.gradients)
            cloud.mark(seen, with_harmonics=degree > 0)
            projection.backward(d_splats, seen, cloud.gradients, cloud.statistics.table, SIZE_EXPONENT)
            if self._measure is not None:
                splats = ScreenSplats(batch.views, camera, seen, projection.splats, d_splats)
                cloud.statistics.measured += self._measure(splats).reshape(cloud.statistics.measured.shape)

        color, totals = split_planes(blending.image)
        return BatchRendering(batch, color, totals if geometry else None, backward)

    def parameters(self) -> dict[str, Tensor]:
        return self._cloud.gaussians.tensors()

    def add_gradient(self, name: str, gradient: Tensor) -> None:
        self._cloud.add_gradient(name, gradient)
