"""Shaders turn rows of features into RGB (with a fourth, unused channel), and carry gradients back."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recon import cpu
from recon.kernels import backend_for
from recon.kernels.constants import constants
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s

CHANNELS = {"diffuse": 4, "samples": 16, "rays": 16, "harmonics": 32}  # of the features, by shading
WIDTHS = (32, 64)
_BLOCK = constants("kernels/network.h").BLOCK
_TORCH_RUN = 1 << 20


class ShadingGradients(NamedTuple):
    features: Tensor
    network: Tensor | None = None
    directions: Tensor | None = None  # of the rays, if they need a gradient and colour depends on them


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
        d_directions = (
            _pulled_back(traced, directions, (terms * d_logits).sum(2)) if traced.requires_grad else None
        )
        return ShadingGradients(pad((basis * d_logits).flatten(1), (0, 5)), None, d_directions)

    return colors, backward


def _pulled_back(basis: Tensor, directions: Tensor, d_basis: Tensor) -> Tensor:
    return torch.autograd.grad(basis, directions, d_basis, retain_graph=True)[0]


def _shade_through_torch(
    weights: Tensor, features: Tensor, directions: Tensor, places: Tensor | None, training: bool
) -> Shaded:
    """In runs of rows. Only the first keeps its activations, so that a surge of samples cannot fill a GPU."""
    with torch.enable_grad():
        basis = reference.direction_basis(directions)
        basis = basis if places is None else basis.index_select(0, places[:, s.RAY].clone())
    weights = weights.detach().requires_grad_(training)
    runs = [run.requires_grad_(training) for run in features.detach().split(_TORCH_RUN)]
    bases = [run.requires_grad_(basis.requires_grad) for run in basis.detach().split(_TORCH_RUN)]

    def shade(index: int, traced: bool) -> Tensor:
        with torch.set_grad_enabled(traced), torch.autocast(features.device.type, enabled=False):
            return reference.network(weights, runs[index], bases[index])

    colors = [shade(index, training and index == 0) for index in range(len(runs))]

    def backward(d_colors: Tensor) -> ShadingGradients:
        parts = [
            torch.autograd.grad(
                shade(index, True) if index else colors[0],
                [leaf for leaf in (runs[index], weights, bases[index]) if leaf.requires_grad],
                d_run,
                retain_graph=not index,
            )
            for index, d_run in enumerate(d_colors.split(_TORCH_RUN))
        ]
        d_features, d_weights, *d_bases = zip(*parts, strict=True)
        d_directions = _pulled_back(basis, directions, _joined(*d_bases)) if d_bases else None
        return ShadingGradients(_joined(d_features), sum(d_weights[1:], d_weights[0]), d_directions)

    return _joined([run.detach() for run in colors]), backward


def _joined(runs: Sequence[Tensor]) -> Tensor:
    return runs[0] if len(runs) == 1 else torch.cat(list(runs))


def shade_network(
    weights: Tensor,
    features: Tensor,
    directions: Tensor,
    places: Tensor | None,
    workspace: Workspace,
    training: bool,
) -> Shaded:
    """`places` names each row's ray; without it, rows are rays."""
    if backend_for(features) != "cpu":  # on a GPU, cuBLAS is the kernel
        return _shade_through_torch(weights, features, directions, places, training)

    count, width = len(features), weights.shape[1]
    colors = workspace.take("colors", count, 4)
    hidden = workspace.take("hidden", math.ceil(count / _BLOCK) * _BLOCK, 2, width) if training else None
    members = {"weights": weights, "features": features, "directions": directions, "places": places}
    members |= {"colors": colors, "hidden": hidden}
    cpu.run("network", "network", pack("NetworkArgs", features.device, **members, count=count, width=width))

    def cpu_backward(d_colors: Tensor) -> ShadingGradients:
        assert training
        slices = 32
        d_features, d_weights = (
            workspace.take("d_features", *features.shape),
            workspace.take("d_weights", slices, *weights.shape),
        )
        d_rows = features.new_empty(count, 3) if directions.requires_grad else None
        gradients = {
            "d_colors": d_colors,
            "d_features": d_features,
            "d_weights": d_weights,
            "d_directions": d_rows,
        }
        arguments = pack(
            "NetworkArgs", features.device, **members, **gradients, count=count, width=width, slices=slices
        )
        cpu.run("network", "network_backward", arguments)
        if d_rows is not None and places is not None:
            d_rows = torch.zeros_like(directions).index_add_(0, places[:, s.RAY], d_rows)
        return ShadingGradients(d_features, d_weights.sum(0), d_rows)

    return colors, cpu_backward
