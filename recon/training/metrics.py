"""Image quality: PSNR and SSIM, of one image and of a field on held-out views."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from recon.calibration.alignment import aligned_color
from recon.calibration.corrections import as_photographed, scored_photo
from recon.data.camera import Camera
from recon.data.scene import View
from recon.field.protocol import Color, Field, Rendering

SSIM_RADIUS = 5
SSIM_SIGMA = 1.5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2


def psnr_from_mse(mse: float) -> float:
    """In decibels, for a peak of 1. A perfect match reads 100, since JSON has no infinity."""
    return -10 * math.log10(max(mse, 1e-10))


def psnr(image: Tensor, target: Tensor, ignore: Tensor | None = None) -> float:
    """Of (H, W, C) images in [0, 1], without the pixels where `ignore` (H, W) is set; NaN if that is all."""
    _check_shapes(image, target)
    errors = (image - target).square()
    return psnr_from_mse(float((errors if ignore is None else errors[~ignore]).mean()))


def ssim(image: Tensor, target: Tensor, ignore: Tensor | None = None) -> float:
    """Mean structural similarity over the 11 × 11 Gaussian windows that lie wholly inside the image.

    Ignored pixels are taken to match, and windows centred on them are left out. An image smaller
    than the window cuts it down.
    """
    _check_shapes(image, target)
    if ignore is not None:
        image = torch.where(ignore[..., None], target, image)
    height, width, channels = image.shape
    radius_y, radius_x = (min(SSIM_RADIUS, (side - 1) // 2) for side in (height, width))
    moments = torch.cat([image, target, image * image + target * target, image * target], dim=2)
    if moments.is_cuda:
        moments = moments.double()  # TF32 convolutions are too coarse for a variance
    moments = moments[None].permute(0, 3, 1, 2)
    for radius, shape in ((radius_y, (-1, 1)), (radius_x, (1, -1))):
        window = torch.exp(-0.5 * (torch.arange(-radius, radius + 1).to(moments) / SSIM_SIGMA) ** 2)
        weights = (window / window.sum()).view(shape).repeat(4 * channels, 1, 1, 1)
        moments = conv2d(moments, weights, groups=4 * channels)
    mean_x, mean_y, squares, product = moments[0].split(channels)
    mean_product, mean_squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    luminance = (2 * mean_product + SSIM_C1) / (mean_squares + SSIM_C1)
    structure = (2 * (product - mean_product) + SSIM_C2) / (squares - mean_squares + SSIM_C2)
    similarity = luminance * structure
    if ignore is not None:
        similarity = similarity[:, ~ignore[radius_y : height - radius_y, radius_x : width - radius_x]]
    return float(similarity.mean())


def _check_shapes(image: Tensor, target: Tensor) -> None:
    if image.ndim != 3 or image.shape != target.shape:
        raise ValueError(f"expected two (H, W, C) images, not {tuple(image.shape)} and {tuple(target.shape)}")


@dataclass(frozen=True)
class ViewResult:
    name: str
    psnr: float
    ssim: float
    rendering: Rendering
    target: Tensor  # (H, W, 3): the photo over the background
    aligned: dict[str, float] = field(default_factory=dict)  # the scores after fitting its pose and colour

    def scores(self) -> dict[str, Any]:
        """The view's row in metrics.json. A view that is masked out entirely has no scores."""
        values = {"psnr": self.psnr, "ssim": self.ssim, **self.aligned}
        return {"name": self.name} | {key: None if math.isnan(x) else x for key, x in values.items()}


@torch.no_grad()
def _render(field: Field, view: View, background: Color, camera: Camera) -> Rendering:
    return as_photographed(field.render(camera, background), view, background)


def render_against_photo(
    field: Field, view: View, background: Color
) -> tuple[Rendering, Tensor, Tensor | None]:
    """The rendering, the target and the ignored pixels, all on the field's device."""
    rendering, photo = _render(field, view, background, view.camera), scored_photo(view)
    device = rendering.color.device
    ignore = None if photo.ignore is None else photo.ignore.to(device)
    return rendering, photo.composite(background).to(device), ignore


def evaluate(
    field: Field, views: Iterable[View], background: Color, aligned: bool = False
) -> Iterator[ViewResult]:
    """Renders and scores one view at a time."""
    for view in views:
        rendering, target, ignore = render_against_photo(field, view, background)
        color, scores = rendering.color.clamp(0, 1), {}
        if aligned:
            render = partial(_render, field, view, background)
            fitted = aligned_color(render, view.camera, rendering, target, ignore, background)
            scores = {
                "psnr_aligned": psnr(fitted, target, ignore),
                "ssim_aligned": ssim(fitted, target, ignore),
            }
        plain = psnr(color, target, ignore), ssim(color, target, ignore)
        yield ViewResult(view.name, *plain, rendering, target, scores)


def summarize(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each score, as the mean of the rows from `ViewResult.scores`, and the rows as `views`."""
    keys = dict.fromkeys(["psnr", "ssim", *(key for row in rows for key in row if key != "name")])
    columns = {key: [row[key] for row in rows if row[key] is not None] for key in keys}
    return {key: fmean(values) if values else None for key, values in columns.items()} | {"views": list(rows)}
