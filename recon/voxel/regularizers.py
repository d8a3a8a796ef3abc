"""The weights of a grid's other losses, beside the mean squared error."""

from dataclasses import dataclass

from recon.voxel.scatter import Variation
from recon.voxel.values import GridValues


@dataclass(frozen=True)
class Regularizers:
    entropy: float = 0.0  # of each ray's opacity. These two gain nothing here, and are for DVGO's recipe
    point_color: float = 0.0
    coarse_point_color: float = 0.1
    distortion: float = 3e-3
    density_variation: float = 7e-5  # with 100 views
    object_density_variation: float = 1e-5  # more would wrap an object in haze of the background's colour
    feature_variation: float = 7e-5

    def variation(self, values: GridValues, views: int) -> Variation:
        """Few views leave depth ambiguous and need smoothing; with many, it only blurs."""
        is_object = values.grid.space.kind == "bounded"
        density = self.object_density_variation if is_object else self.density_variation
        density *= (100 / min(max(views, 10), 300)) ** 0.6
        return Variation(values.log_density, values.features, density, self.feature_variation)
