"""Compares `recon.rasterization` with gsplat's PyTorch implementation, on a CPU.

It needs gsplat 1.5 and nerfacc. gsplat's `_rasterization` runs in float64. Where it would call a CUDA kernel,
it gets gsplat's own PyTorch twin. Two calls have none, and are written out here: the list of the pixels that
each Gaussian reaches, and nerfacc's transmittance.
"""

import itertools
import math
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from gsplat import rendering
from gsplat.cuda import _torch_impl as twins
from torch import Tensor

import recon

COUNT, WIDTH, HEIGHT = 60, 37, 29
TOLERANCE = 1e-3


@torch.no_grad()
def reached_pixels(
    _first: int,
    _last: int,
    _light: Tensor,
    means2d: Tensor,
    conics: Tensor,
    opacities: Tensor,
    width: int,
    height: int,
    tile_size: int,
    offsets: Tensor,
    flatten_ids: Tensor,
) -> tuple[Tensor, ...]:
    """Walks gsplat's own tile lists, with its kernel's two cuts."""
    lists, found = flatten_ids.long().tensor_split(offsets.flatten()[1:].tolist()), []
    for image, y, x in itertools.product(range(offsets.shape[:-2].numel()), range(height), range(width)):
        rows = lists[(image * offsets.shape[-2] + y // tile_size) * offsets.shape[-1] + x // tile_size]
        dx, dy = (means2d.reshape(-1, 2)[rows] - torch.tensor([x + 0.5, y + 0.5])).T
        xx, xy, yy = conics.reshape(-1, 3)[rows].T
        alpha = opacities.flatten()[rows] * torch.exp(-(xx * dx * dx + yy * dy * dy) / 2 - xy * dx * dy)
        alpha = torch.where(alpha >= 1 / 255, alpha.clamp(max=0.999), 0)
        rows = rows[(alpha > 0) & ((1 - alpha).cumprod(0) > 1e-4)]
        found += [(row % COUNT, y * width + x, image) for row in rows.tolist()]
    return torch.tensor(found).unbind(1)


def ray_weights(alphas: Tensor, ray_indices: Tensor, n_rays: int) -> tuple[Tensor, Tensor]:
    before = torch.log1p(-alphas).cumsum(0) - torch.log1p(-alphas)
    light = (before - before[torch.searchsorted(ray_indices, ray_indices)]).exp()
    return alphas * light, light


def gsplat_rasterization(**arguments: Any) -> tuple[Tensor, Tensor, dict[str, Any]]:
    def tiles(*args: Any, **_: Any) -> Any:
        return twins._isect_tiles(*args[:6])

    def harmonics(degree: int, directions: Tensor, coefficients: Tensor, masks: Tensor) -> Tensor:
        return twins._spherical_harmonics(degree, directions, coefficients)

    def project(*args: Any, **kwargs: Any) -> Any:  # `_rasterization` has no argument for the camera's model
        return projection(*args, **kwargs, camera_model=camera_model)

    projection, camera_model = twins._fully_fused_projection, arguments.pop("camera_model")
    stand_ins = {
        "gsplat.rendering.isect_tiles": tiles,
        "gsplat.rendering.isect_offset_encode": twins._isect_offset_encode,
        "gsplat.rendering.spherical_harmonics": harmonics,
        "gsplat.cuda._torch_impl._fully_fused_projection": project,
        "gsplat.cuda._wrapper.rasterize_to_indices_in_range": reached_pixels,
        "nerfacc.render_weight_from_alpha": ray_weights,
    }
    with ExitStack() as stack:
        for target, function in stand_ins.items():
            stack.enter_context(mock.patch(target, function))
        return rendering._rasterization(**arguments)


def random_inputs(batch: tuple[int, ...], cameras: int, row: tuple[int, ...], seed: int) -> dict[str, Tensor]:
    """Some Gaussians are behind the camera, beside the screen, or opaque."""
    torch.manual_seed(seed)
    viewmats = torch.eye(4).repeat(*batch, cameras, 1, 1)
    twist = 0.2 * torch.randn(*batch, cameras, 3, 3)
    viewmats[..., :3, :3] = torch.matrix_exp(twist - twist.mT)
    viewmats[..., 2, 3] = 1.2
    return {
        "means": 0.6 * torch.randn(*batch, COUNT, 3),
        "quats": torch.randn(*batch, COUNT, 4),
        "scales": (0.7 * torch.randn(*batch, COUNT, 3) - 2.3).exp(),
        "opacities": (1.3 * torch.rand(*batch, COUNT)).clamp(max=1),
        "colors": torch.randn(*batch, COUNT, *row),
        "viewmats": viewmats,
        "Ks": torch.tensor([[30.0, 0, 17], [0, 33, 16], [0, 0, 1]]).repeat(*batch, cameras, 1, 1),
        "backgrounds": torch.rand(*batch, cameras, row[-1]),
    }


def results(
    function: Any, inputs: dict[str, Tensor], dtype: torch.dtype, **options: Any
) -> dict[str, Tensor]:
    leaves = {name: tensor.to(dtype, copy=True).requires_grad_() for name, tensor in inputs.items()}
    colors, alphas, meta = function(**leaves, width=WIDTH, height=HEIGHT, **options)
    meta["means2d"].retain_grad()
    outputs = torch.cat([colors, alphas], -1)
    outputs.backward(torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(dtype))
    found = {f"d {name}": torch.zeros(()) if x.grad is None else x.grad for name, x in leaves.items()}
    found["d Ks"] = found["d Ks"].flatten(-2)[..., [0, 2, 4, 5]]  # gsplat's kernels read no other entry
    d_means2d = meta["means2d"].grad
    if options.get("packed"):
        rows = meta["batch_ids"], meta["camera_ids"], meta["gaussian_ids"]
        d_means2d = torch.zeros(meta["n_batches"], meta["n_cameras"], COUNT, 2).index_put(rows, d_means2d)
    return {"colors": colors.detach(), "alphas": alphas.detach(), "d means2d": d_means2d.flatten()} | found


def main() -> None:
    worst: dict[str, float] = {}
    layouts = [((), 1, (3,), None), ((2,), 2, (7,), None), *(((), 2, (16, 3), degree) for degree in range(4))]
    modes = itertools.cycle(["RGB", "RGB+ED", "D", "RGB+D", "ED"])
    cases = list(itertools.product(layouts, ["pinhole", "fisheye"], ["classic", "antialiased"]))
    for seed, ((batch, cameras, row, degree), camera_model, rasterize_mode) in enumerate(cases):
        inputs = random_inputs(batch, cameras, row, seed)
        options = {"sh_degree": degree, "camera_model": camera_model, "rasterize_mode": rasterize_mode}
        options |= {"render_mode": next(modes), "near_plane": 0.1}
        theirs = results(gsplat_rasterization, inputs, torch.float64, **options)
        for packed in (False, True):
            ours = results(recon.rasterization, inputs, torch.float32, **options, packed=packed)
            for name, expected in theirs.items():
                error = float((ours[name] - expected).norm() / expected.norm().clamp(min=1e-30))
                worst[name] = max(worst.get(name, 0), error if error >= 0 else math.inf)
    print(f"The largest relative error in {len(cases)} cases, each packed and not:")
    for name, error in worst.items():
        print(f"| {name} | {error:.1e} |")
    if not all(error < TOLERANCE for error in worst.values()):
        raise SystemExit(f"some are over {TOLERANCE}")


if __name__ == "__main__":
    main()
