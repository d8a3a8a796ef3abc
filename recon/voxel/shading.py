"""Shaders turn rows of features into RGB (with a fourth, unused channel), and carry gradients back."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recon import cpu
from recon.kernels import backend_for
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.voxel import reference
from recon.voxel import samples as s

CHANNELS = {"diffuse": 4, "samples": 16, "rays": 16, "harmonics": 32}  # of the features, by shading
WIDTHS = (32, 64)
_TORCH_RUN = 1 << 20

# Colours, and a function from their gradient to those of the features and of the network.
Shaded = tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor | None]]]


def initial_network(width: int, generator: torch.Generator) -> Tensor:
    """(32 + width + 4, width). recon/kernels/network.h gives the layout."""
    layers = [(32, math.sqrt(2 / 32)), (width, math.sqrt(2 / width)), (4, 0.1 / math.sqrt(width))]
    return torch.cat(
        [deviation * torch.randn(rows, width, generator=generator) for rows, deviation in layers]
    )


def shade_diffuse(features: Tensor) -> Shaded:
    colors = features.sigmoid()
    return colors, lambda d_colors: (torch.ops.aten.sigmoid_backward(d_colors, colors), None)


def shade_harmonics(features: Tensor, directions: Tensor) -> Shaded:
    """Degree 2: nine terms of three channels."""
    basis = reference.direction_basis(directions)[:, :9, None]
    pad = torch.nn.functional.pad
    colors = pad((features[:, :27].view(-1, 9, 3) * basis).sum(1), (0, 1)).sigmoid()
    return colors, lambda d_colors: (
        pad((basis * (d_colors * colors * (1 - colors))[:, None, :3]).flatten(1), (0, 5)),
        None,
    )


def _shade_through_torch(weights: Tensor, features: Tensor, basis: Tensor, training: bool) -> Shaded:
    """In runs of rows. Only the first keeps its activations, so that a surge of samples cannot fill a GPU."""
    weights = weights.detach().requires_grad_(training)
    runs = [run.requires_grad_(training) for run in features.detach().split(_TORCH_RUN)]
    bases = basis.split(_TORCH_RUN)

    def shade(index: int, traced: bool) -> Tensor:
        with torch.set_grad_enabled(traced), torch.autocast(features.device.type, enabled=False):
            return reference.network(weights, runs[index], bases[index])

    colors = [shade(index, training and index == 0) for index in range(len(runs))]

    def backward(d_colors: Tensor) -> tuple[Tensor, Tensor]:
        parts = [
            torch.autograd.grad(
                shade(index, True) if index else colors[0],
                [runs[index], weights],
                d_run,
                retain_graph=not index,
            )
            for index, d_run in enumerate(d_colors.split(_TORCH_RUN))
        ]
        d_features, d_weights = zip(*parts, strict=True)
        return _joined(d_features), sum(d_weights[1:], d_weights[0])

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
        basis = reference.direction_basis(directions)
        basis = basis if places is None else basis.index_select(0, places[:, s.RAY])
        return _shade_through_torch(weights, features, basis, training)

    count, width = len(features), weights.shape[1]
    colors = workspace.take("colors", count, 4)
    hidden = workspace.take("hidden", math.ceil(count / 64) * 64, 2, width) if training else None
    members = {"weights": weights, "features": features, "directions": directions, "places": places}
    members |= {"colors": colors, "hidden": hidden}
    cpu.run("network", "network", pack("NetworkArgs", features.device, **members, count=count, width=width))

    def cpu_backward(d_colors: Tensor) -> tuple[Tensor, Tensor]:
        assert training
        slices = 32
        d_features, d_weights = (
            workspace.take("d_features", *features.shape),
            workspace.take("d_weights", slices, *weights.shape),
        )
        gradients = {"d_colors": d_colors, "d_features": d_features, "d_weights": d_weights}
        arguments = pack(
            "NetworkArgs", features.device, **members, **gradients, count=count, width=width, slices=slices
        )
        cpu.run("network", "network_backward", arguments)
        return d_features, d_weights.sum(0)

    return colors, cpu_backward
