"""The differentiable stages of kernels/staged.h, for one camera, on the best back end."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack
from recon.points import splats as s
from recon.points.staged import reference
from recon.points.staged.view import StagedCamera


class Footprints(NamedTuple):
    """Gaussians on the screen. All is zero in the rows of those that are culled."""

    radii: Tensor  # (N, 2): whole numbers
    centres: Tensor  # (N, 2)
    depths: Tensor  # (N,)
    conics: Tensor  # (N, 3): xx, xy and yy of the inverse covariance
    compensations: Tensor  # (N,): antialiasing's factor on the opacity


class _Stage(NamedTuple):
    """Names a kernel and the members of its struct."""

    kernel: str
    struct: str
    inputs: tuple[str, ...]  # all but the last get a gradient; that one only says which rows count
    results: dict[str, tuple[int, ...]]  # the shape of a row of each


_FOOTPRINTS = _Stage(
    "footprints",
    "FootprintArgs",
    ("means", "quaternions", "scales", "opacities"),
    dict(zip(Footprints._fields, [(2,), (2,), (), (3,), ()], strict=True)),
)
_COLORS = _Stage("colors", "ColorArgs", ("means", "coefficients", "radii"), {"colors": (3,)})
_SPLATS = _Stage(
    "splats",
    "SplatArgs",
    ("centres", "depths", "conics", "opacities", "colors", "radii"),
    {"splats": (s.SPLAT_SIZE,)},
)


def _reference_footprints(view: StagedCamera, *gaussians: Tensor) -> Footprints:
    return Footprints(*reference.footprints(view, *gaussians))


@with_twin(_reference_footprints)
def footprints(
    view: StagedCamera, means: Tensor, quaternions: Tensor, scales: Tensor, opacities: Tensor
) -> Footprints:
    options = view.options
    projection = pack(
        "ProjectArgs", view.device, camera=view.arguments, antialiased=options.antialiased, blur=options.blur
    )
    members = {"projection": projection, "far": options.far, "radius_clip": options.radius_clip}
    return Footprints(*_Run.apply(_FOOTPRINTS, members, view.values, means, quaternions, scales, opacities))


@with_twin(reference.colors)
def colors(view: StagedCamera, degree: int, means: Tensor, coefficients: Tensor, radii: Tensor) -> Tensor:
    """(N, D) from harmonics (N, K, D). The kernels take three channels."""
    if coefficients.shape[2] != 3:
        return reference.colors(view, degree, means, coefficients, radii)
    members = {"camera": view.arguments, "terms": coefficients.shape[1], "degree": degree}
    return _Run.apply(_COLORS, members, view.values, means, coefficients, radii)[0]


@with_twin(reference.splats)
def splats(
    centres: Tensor, depths: Tensor, conics: Tensor, opacities: Tensor, colors: Tensor, radii: Tensor
) -> Tensor:
    """The table (N, SPLAT_SIZE) that blending takes."""
    return _Run.apply(_SPLATS, {}, None, centres, depths, conics, opacities, colors, radii)[0]


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, stage: _Stage, members: dict[str, Any], camera: Tensor | None, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        context.save_for_backward(*inputs)
        context.stage, context.members = stage, members
        results = {name: inputs[0].new_zeros(len(inputs[0]), *row) for name, row in stage.results.items()}
        _launch(stage, stage.kernel, inputs, members | results)
        if "radii" in results:
            context.mark_non_differentiable(results["radii"])
        return tuple(results.values())

    @staticmethod
    @once_differentiable
    def backward(context: Any, *d_results: Tensor) -> tuple[Tensor | None, ...]:
        stage, inputs, by_camera = context.stage, context.saved_tensors, context.needs_input_grad[2]
        given = {f"d_{name}": d.contiguous() for name, d in zip(stage.results, d_results, strict=True)}
        given.pop("d_radii", None)
        found = {f"d_{name}": torch.zeros_like(x) for name, x in zip(stage.inputs[:-1], inputs, strict=False)}
        runs = math.ceil(len(inputs[0]) / s.CAMERA_RUN)
        sums = inputs[0].new_zeros(runs, s.CAMERA_VALUES) if by_camera else None
        kernel = f"{stage.kernel}_backward_to_camera" if by_camera else f"{stage.kernel}_backward"
        _launch(stage, kernel, inputs, context.members | given | found | {"d_camera": sums})
        d_camera = None if sums is None else sums.sum(0).to("cpu", torch.float64)
        return None, None, d_camera, *found.values(), None


def _launch(stage: _Stage, kernel: str, inputs: tuple[Tensor, ...], members: dict[str, Any]) -> None:
    first, named = inputs[0], dict(zip(stage.inputs, inputs, strict=True))
    arguments = pack(stage.struct, first.device, count=len(first), **named, **members)
    launch("staged", kernel, arguments, threads=len(first))
