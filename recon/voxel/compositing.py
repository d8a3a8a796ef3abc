"""From samples to rays and back: interpolation and compositing."""

import torch
from torch import Tensor

from recon import cuda
from recon.kernels.constants import constants
from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Samples

_RAY_LANES = constants("cuda/composite.cu").RAY_LANES


def _reference_interpolate(grid: Grid, samples: Samples, table: Tensor, workspace: Workspace) -> Tensor:
    return reference.interpolate(grid, samples.places[:, s.CELL], samples.values[:, :3], table)


@with_twin(_reference_interpolate)
def interpolate(grid: Grid, samples: Samples, table: Tensor, workspace: Workspace) -> Tensor:
    """(S, C) from (rows, C), for C of 4, 16 or 32."""
    table, channels = cuda.aligned(table), table.shape[1]
    features = workspace.take("features", len(samples), channels)
    members = {"samples": samples.arguments, "corners": grid.corners, "table": table, "features": features}
    arguments = pack("InterpolateArgs", table.device, **members, channels=channels)
    launch("composite", "interpolate", arguments, threads=features.numel() // 4)
    return features


class Composite:
    """Each ray's weighted `sums` (R, C) of its samples' features, and its `totals` (R, RAY_TOTALS)."""

    def __init__(self, samples: Samples, features: Tensor, workspace: Workspace) -> None:
        self._samples, self._features, self._workspace = samples, features, workspace
        self._forward(features)

    def _reference_forward(self, features: Tensor) -> None:
        weights = self._samples.values[:, s.SAMPLE_WEIGHT]
        self.sums, self.totals = reference.composite(self._samples, weights, features)

    @with_twin(_reference_forward)
    def _forward(self, features: Tensor) -> None:
        samples, workspace = self._samples, self._workspace
        self.sums = workspace.take("sums", samples.rays, features.shape[1])
        self.totals = workspace.take("totals", samples.rays, s.RAY_TOTALS)
        self._run("composite")

    @torch.enable_grad()
    def _reference_backward(
        self, d_sums: Tensor, d_totals: Tensor, targets: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        ray = self._samples.places[:, s.RAY]
        features = self._features.detach().requires_grad_()
        thickness = self._samples.values[:, s.THICKNESS].clone().requires_grad_()
        weights = reference.sample_weights(thickness, ray)
        sums, totals = reference.composite(self._samples, weights, features)
        loss = (sums[:, : d_sums.shape[1]] * d_sums).sum() + (totals * d_totals).sum()
        if targets is not None:
            loss = (
                loss
                + (
                    weights.detach() * targets[ray, 3] * (features[:, :3] - targets[ray, :3]).square().sum(1)
                ).sum()
            )
        d_features, d_thickness = torch.autograd.grad(loss, [features, thickness])
        return d_features, d_thickness * thickness.detach()

    @with_twin(_reference_backward)
    def backward(
        self, d_sums: Tensor, d_totals: Tensor, targets: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the samples' features and log densities. `d_sums` may leave out the last channels.

        `targets` (R, 4) adds the per-point colour loss: a colour that each sample's first three features are
        drawn to in proportion to its weight, and the strength of that pull.
        """
        d_features = self._workspace.take("d_composited", *self._features.shape)
        d_log_density = self._workspace.take("d_log_density", len(self._samples))
        self._run(
            "composite_backward",
            d_sums=d_sums.contiguous(),
            d_channels=d_sums.shape[1],
            d_totals=d_totals,
            targets=targets,
            d_features=d_features,
            d_log_density=d_log_density,
        )
        return d_features, d_log_density

    def _run(self, kernel: str, **members: Tensor | int | None) -> None:
        arguments = pack(
            "CompositeArgs",
            self._features.device,
            samples=self._samples.arguments,
            features=self._features,
            sums=self.sums,
            totals=self.totals,
            channels=self._features.shape[1],
            **{
                name: cuda.aligned(each) if isinstance(each, Tensor) else each
                for name, each in members.items()
            },
        )
        launch("composite", kernel, arguments, threads=self._samples.rays * _RAY_LANES)


def _reference_premultiplied(shades: Tensor, totals: Tensor, workspace: Workspace) -> Tensor:
    return shades[:, :3] * totals[:, s.ALPHA, None]


@with_twin(_reference_premultiplied)
def premultiplied(shades: Tensor, totals: Tensor, workspace: Workspace) -> Tensor:
    """(R, 3) from the (R, 4) colours of rays that are shaded once."""
    color = workspace.take("premultiplied", len(shades), 3)
    arguments = pack(
        "PremultiplyArgs", shades.device, shades=shades, totals=totals, color=color, rays=len(shades)
    )
    launch("composite", "premultiply", arguments, threads=len(shades))
    return color


def _reference_premultiplied_backward(
    shades: Tensor, totals: Tensor, d_color: Tensor, d_totals: Tensor, workspace: Workspace
) -> tuple[Tensor, Tensor]:
    d_totals = d_totals.clone()
    d_totals[:, s.ALPHA] += (d_color * shades[:, :3]).sum(1)
    return torch.nn.functional.pad(d_color * totals[:, s.ALPHA, None], (0, 1)), d_totals


@with_twin(_reference_premultiplied_backward)
def premultiplied_backward(
    shades: Tensor, totals: Tensor, d_color: Tensor, d_totals: Tensor, workspace: Workspace
) -> tuple[Tensor, Tensor]:
    """The gradients of the shades and of the totals."""
    d_shades, d_all_totals = (
        workspace.take("d_shades", *shades.shape),
        workspace.take("d_all_totals", *totals.shape),
    )
    given = {"shades": shades, "totals": totals, "d_color": d_color.contiguous(), "d_totals": d_totals}
    arguments = pack(
        "PremultiplyArgs",
        shades.device,
        **given,
        d_shades=d_shades,
        d_all_totals=d_all_totals,
        rays=len(shades),
    )
    launch("composite", "premultiply_backward", arguments, threads=len(shades))
    return d_shades, d_all_totals
