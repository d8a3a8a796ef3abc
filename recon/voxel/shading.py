"""Shaders turn rows of features into RGB (with a fourth, unused channel), and carry gradients back."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from recon.kernels.constants import constants
from recon.kernels.dispatch import backend_for, launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s
from recon.voxel.samples import Samples

CHANNELS = {"diffuse": 4, "samples": 16, "rays": 16, "harmonics": 32}  # of the features, by shading
WIDTHS = (32, 64)
_BLOCK = constants("kernels/network.h").BLOCK
_CUDA = constants("cuda/network.cu")
_CPU_SLICES, _MOST_CUDA_SLICES = 32, 512  # each has its own sum of the weights' gradient


class ShadingGradients(NamedTuple):
    features: Tensor
    network: Tensor | None = None
    directions: Tensor | None = None  # of the rays, if they need a gradient and colour depends on them


Passes = Literal["forward", "backward", "both"]  # which the caller wants
Shaded = tuple[Tensor, Callable[[Tensor], ShadingGradients]]  # colours, and the way back from their gradient


def initial_network(width: int, generator: torch.Generator) -> Tensor:
    """(32 + width + 4, width). recon/kernels/network.h gives the layout."""
    layers = [(32, math.sqrt(2 / 32)), (width, math.sqrt(2 / width)), (4, 0.1 / math.sqrt(width))]
    return torch.cat(
        [deviation * torch.randn(rows, width, generator=generator) for rows, deviation in layers]
    )


def shade_diffuse(features: Tensor) -> Shaded:
    colors = features.sigmoid()
    return colors, lambda d_colors: ShadingGradients(torch.ops.aten.sigmoid_backward(d_colors, colors))


def shade_harmonics(features: Tensor, directions: Tensor) -> Shaded:
    """Degree 2: nine terms of three channels."""
    with torch.enable_grad():
        traced = reference.direction_basis(directions)[:, :9]
    basis, terms, pad = traced.detach()[:, :, None], features[:, :27].view(-1, 9, 3), torch.nn.functional.pad
    colors = pad((terms * basis).sum(1), (0, 1)).sigmoid()

    def backward(d_colors: Tensor) -> ShadingGradients:
        d_logits = (d_colors * colors * (1 - colors))[:, None, :3]
        d_directions = None
        if traced.requires_grad:
            (d_directions,) = torch.autograd.grad(traced, directions, (terms * d_logits).sum(2), True)
        return ShadingGradients(pad((basis * d_logits).flatten(1), (0, 5)), None, d_directions)

    return colors, backward


def _reference_network(
    weights: Tensor,
    features: Tensor,
    directions: Tensor,
    samples: Samples | None,
    workspace: Workspace,
    passes: Passes,
) -> Shaded:
    training = passes != "forward"
    leaves = [features.detach().requires_grad_(training), weights.detach().requires_grad_(training)]
    with torch.set_grad_enabled(training), torch.autocast(features.device.type, enabled=False):
        basis = reference.direction_basis(directions)
        basis = basis if samples is None else basis.index_select(0, samples.places[:, s.RAY].clone())
        colors = reference.network(leaves[1], leaves[0], basis)
    leaves += [directions] if directions.requires_grad else []
    return colors.detach(), lambda d_colors: ShadingGradients(
        *torch.autograd.grad(colors, leaves, d_colors, retain_graph=True)
    )


@with_twin(_reference_network)
def shade_network(
    weights: Tensor,
    features: Tensor,
    directions: Tensor,
    samples: Samples | None,
    workspace: Workspace,
    passes: Passes,
) -> Shaded:
    """Rows are the `samples`, or without them, rays."""
    places, training = None if samples is None else samples.places, passes != "forward"
    count, width = len(features), weights.shape[1]
    colors = workspace.take("colors", count, 4)
    members: dict[str, Any] = {"weights": weights, "features": features, "directions": directions}
    members |= {"places": places, "colors": colors, "count": count, "width": width}
    if backend_for(features) == "cuda":
        return colors, _network_on_cuda(members, samples, workspace, passes)
    hidden = workspace.take("hidden", math.ceil(count / _BLOCK) * _BLOCK, 2, width) if training else None
    launch("network", "network", pack("NetworkArgs", features.device, **members, hidden=hidden))

    def backward(d_colors: Tensor) -> ShadingGradients:
        assert training
        d_rows = features.new_empty(count, 3) if directions.requires_grad else None
        gradients = _gradient_members(members, _CPU_SLICES, workspace)
        arguments = pack(
            "NetworkArgs",
            features.device,
            **members,
            **gradients,
            hidden=hidden,
            d_colors=d_colors,
            d_directions=d_rows,
        )
        launch("network", "network_backward", arguments)
        if d_rows is not None and places is not None:
            d_rows = torch.zeros_like(directions).index_add_(0, places[:, s.RAY], d_rows)
        return ShadingGradients(gradients["d_features"], gradients["d_weights"].sum(0), d_rows)

    return colors, backward


def _gradient_members(members: dict[str, Any], slices: int, workspace: Workspace) -> dict[str, Any]:
    return {
        "d_features": workspace.take("d_features", *members["features"].shape),
        "d_weights": members["weights"].new_empty(slices, *members["weights"].shape),
        "slices": slices,
    }


def _network_on_cuda(
    members: dict[str, Any], samples: Samples | None, workspace: Workspace, passes: Passes
) -> Callable[[Tensor], ShadingGradients]:
    members = members | {"used": None if samples is None else samples.starts[-1:]}
    tiles, directions = (
        math.ceil(members["count"] * members["width"] / _CUDA.TILE_SIZE),
        members["directions"],
    )
    if passes != "backward":  # that one runs the layers itself
        launch("network", "network", pack("NetworkArgs", workspace.device, **members), blocks=tiles)

    def backward(d_colors: Tensor) -> ShadingGradients:
        d_directions = torch.zeros_like(directions) if directions.requires_grad else None
        gradients = _gradient_members(members, min(tiles + 1, _MOST_CUDA_SLICES), workspace)
        arguments = pack(
            "NetworkArgs",
            workspace.device,
            **members,
            **gradients,
            d_colors=d_colors,
            d_directions=d_directions,
        )
        launch("network", "network_backward", arguments, blocks=gradients["slices"])
        launch("network", "sum_slices", arguments, threads=members["weights"].numel() * _CUDA.SLICE_LANES)
        return ShadingGradients(gradients["d_features"], gradients["d_weights"][0], d_directions)

    return backward
