"""The weights of a grid's other losses, beside the mean squared error."""

from dataclasses import dataclass, replace
from typing import Self

from recon.voxel.scatter import Variation
from recon.voxel.values import GridValues
from recon.voxel.work import Work


@dataclass(frozen=True)
class Regularizers:
    entropy: float = 0.0  # of each ray's opacity; it gains nothing here, and is for DVGO's recipe
    point_color: float = 1e-2
    coarse_point_color: float = 0.1
    distortion: float = 1e-2
    density_variation: float = 1.75e-4  # with 100 views
    object_density_variation: float = 3e-5  # a bounded scene is seen from all sides, and needs less
    feature_variation: float = 1e-4

    def for_work(self, work: Work) -> Self:
        """A run that can overfit drops what only speeds it up, and later smooths colour, not density."""
        settled, saturated = work.settled, work.saturated
        return replace(
            self,
            point_color=(1 - settled) * self.point_color,
            density_variation=(1 - 0.8 * saturated) * self.density_variation,
            object_density_variation=(1 - 0.8 * saturated) * self.object_density_variation,
            feature_variation=(1 + 3 * saturated) * self.feature_variation,
        )

    def variation(self, values: GridValues, views: int) -> Variation:
        """Few views leave depth ambiguous and need smoothing; with many, it only blurs."""
        is_object = values.grid.space.kind == "bounded"
        density = self.object_density_variation if is_object else self.density_variation
        density *= (100 / min(max(views, 10), 300)) ** 0.6
        return Variation(values.log_density, values.features, density, self.feature_variation)
