"""A voxel field's values, and one pass of rays through them."""

from dataclasses import dataclass

from torch import Tensor

from recon.kernels.workspace import Workspace
from recon.voxel import samples as s
from recon.voxel.compositing import Composite, interpolate
from recon.voxel.grid import Grid
from recon.voxel.marching import march
from recon.voxel.samples import Rays, Stepping
from recon.voxel.scatter import Sinks, Variation, scatter
from recon.voxel.shading import CHANNELS, WIDTHS, shade_diffuse, shade_harmonics, shade_network


@dataclass(frozen=True)
class Volume:
    grid: Grid
    log_density: Tensor  # (rows, 1), per cell length
    features: Tensor  # (rows, CHANNELS[shading]); the first three are logits of the diffuse colour
    network: Tensor
    shading: str
    stepping: Stepping

    def __post_init__(self) -> None:
        shapes = [tuple(tensor.shape) for tensor in (self.log_density, self.features, self.network)]
        tables = [(self.grid.rows, 1), (self.grid.rows, CHANNELS.get(self.shading))]
        if shapes not in [[*tables, (36 + width, width)] for width in WIDTHS]:
            raise ValueError(
                f"density, features and network of shapes {shapes} do not fit "
                f"{self.grid.rows} rows with {self.shading!r} shading"
            )


class RayPass:
    """Each ray's `color` (R, 3), premultiplied by alpha, and its `totals`. Both live in the workspace."""

    def __init__(self, volume: Volume, rays: Rays, workspace: Workspace, training: bool = False) -> None:
        self._volume, self._workspace = volume, workspace
        self._shades_samples = volume.shading in ("diffuse", "samples")
        self.samples = march(volume.grid, volume.log_density, rays, volume.stepping, workspace)
        features = interpolate(volume.grid, self.samples, volume.features, workspace)
        if not self._shades_samples:
            self._composite = Composite(self.samples, features, workspace)
            features = self._composite.sums

        if volume.shading == "diffuse":
            self._colors, self._shade_backward = shade_diffuse(features)
        elif volume.shading == "harmonics":
            self._colors, self._shade_backward = shade_harmonics(features, rays.directions)
        else:
            places = self.samples.places if self._shades_samples else None
            self._colors, self._shade_backward = shade_network(
                volume.network, features, rays.directions, places, workspace, training
            )

        if self._shades_samples:
            self._composite = Composite(self.samples, self._colors, workspace)
        self.totals = self._composite.totals
        self.color = (
            self._composite.sums[:, :3]
            if self._shades_samples
            else self._colors[:, :3] * self.totals[:, s.ALPHA, None]
        )

    def backward(
        self,
        d_color: Tensor,
        d_totals: Tensor,
        sinks: Sinks,
        targets: Tensor | None = None,
        variation: Variation | None = None,
    ) -> Tensor | None:
        """Adds the grid's gradients to `sinks`, and returns the network's. `targets` is as for
        `Composite`."""
        d_padded = d_color.new_zeros(len(d_color), 4)
        d_padded[:, :3] = d_color
        if self._shades_samples:
            d_colors, d_log_density = self._composite.backward(d_padded, d_totals, targets)
            d_features, d_network = self._shade_backward(d_colors)
        else:
            d_totals = d_totals.clone()
            d_totals[:, s.ALPHA] += (d_padded * self._colors).sum(1)
            d_sums, d_network = self._shade_backward(d_padded * self.totals[:, s.ALPHA, None])
            d_features, d_log_density = self._composite.backward(d_sums.contiguous(), d_totals)
        scatter(
            self._volume.grid,
            self.samples,
            d_log_density,
            d_features.contiguous(),
            sinks,
            self._workspace,
            variation,
        )
        return d_network
