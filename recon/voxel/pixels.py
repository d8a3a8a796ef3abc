"""The training pixels, from which batches of rays are drawn where the error is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recon.background.sky import sky_colors
from recon.cpu.memory import on_huge_pages
from recon.data.camera import Camera
from recon.data.parallel import in_parallel
from recon.data.scene import Photo, View
from recon.field.batch import RayBatch
from recon.field.protocol import State
from recon.field.ranks import Ranks
from recon.kernels.constants import constants
from recon.kernels.dispatch import backend_for, launch, with_twin
from recon.kernels.structs import pack
from recon.kernels.variables import Varying, current
from recon.learning.stored import stored_tensor
from recon.voxel.work import Work

_RAYS = constants("kernels/rays.h")
SIDE = _RAYS.BLOCK_SIDE  # of a block of pixels
LEAST_CHANCE = 0.1  # of the mean
ERROR_MEMORY = 3.0  # a block's old error counts as this many rays
CONTRAST_ERROR, PLAIN_ERROR = 0.03, 5e-5  # its first is the one times its squared contrast, plus the other


@dataclass(frozen=True)
class RaySampling:
    """Rays are drawn with a chance of error^draw_exponent, and weighted by that chance^−correction."""

    draw_exponent: float = 0.7
    correction: float = 0.3
    random_background_until: float = 0.2  # behind photos with alpha

    def for_work(self, work: Work) -> Self:
        """A run that can overfit gives a large error no extra weight."""
        return replace(self, correction=self.correction + work.settled * (1 - self.correction))


@dataclass(frozen=True)
class DrawnRays(RayBatch):
    offsets: Tensor  # (R,) in [0, 1): where in its first step a ray's first sample lies
    blocks: Tensor  # (R,)
    targets: Tensor  # (R, 4), of the per-point colour loss: see `Composite`
    coverage: (
        Tensor  # (R, 2): how many pixels it stands for beside the mean ray, and their area at a depth of 1
    )


class PixelPool:
    """The `chosen` views' photos, still 8-bit, in blocks that each keep a running error."""

    def __init__(
        self,
        all_views: list[View],
        chosen: range,
        device: torch.device,
        sampling: RaySampling,
        read: Callable[[View], Photo] = lambda view: view.photo(),
    ) -> None:
        self._sampling, views = sampling, [all_views[number] for number in chosen]
        counts = [
            math.ceil(view.camera.height / SIDE) * math.ceil(view.camera.width / SIDE) for view in views
        ]
        self._pixels = on_huge_pages(torch.empty(sum(counts), SIDE**2, dtype=torch.int32, device=device))
        self._valid = torch.empty(sum(counts), dtype=torch.int64, device=device)  # a bit a pixel
        planes: dict[object, int] = {}
        tables: list[Tensor] = []
        plane_rows = []
        photos = in_parallel(lambda view: _blocks_of(read(view)), views)
        for view, photo, pixels, valid in zip(
            views, photos, self._pixels.split(counts), self._valid.split(counts), strict=True
        ):
            if view.camera.intrinsics not in planes:
                planes[view.camera.intrinsics] = sum(map(len, tables))
                tables.append(_block_planes(view.camera))
            plane_rows.append(planes[view.camera.intrinsics] + torch.arange(len(pixels), dtype=torch.int32))
            for total, part in zip((pixels, valid), photo, strict=True):
                total.copy_(part)
        self._planes = torch.cat(tables).to(device)
        view_rows = torch.tensor(chosen, dtype=torch.int32).repeat_interleave(torch.tensor(counts))
        self._cameras = torch.stack([view_rows, torch.cat(plane_rows)], 1).to(device)
        self._poses = (
            torch.stack([torch.tensor(view.camera.world_from_camera[:3]) for view in all_views])
            .float()
            .to(device)
        )
        contrast = torch.cat(list(map(_contrast, self._pixels.split(counts), self._valid.split(counts))))
        self._errors = CONTRAST_ERROR * contrast.square() + PLAIN_ERROR
        self.news = self._errors.new_zeros(2, sum(counts))  # error and rays since the last refresh
        self._set_chances()

    def _reference_draw(
        self, count: int, seed: Varying[int], background: Tensor | None, pull: float = 0.0
    ) -> DrawnRays:
        uniform = _uniform(count, current(seed)).to(self._errors.device)
        offsets = uniform[_RAYS.OFFSET]
        strata = torch.arange(count, device="cpu") + uniform[_RAYS.IN_STRATUM].cpu().double()
        blocks = torch.searchsorted(self._cumulative[:-1], strata * (self._cumulative[-1] / count))
        blocks = blocks.to(uniform.device)
        pixel = (uniform[_RAYS.PIXEL] * SIDE**2).long()
        colors = self._pixels[blocks, pixel].view(torch.uint8).view(-1, 4) / 255
        weights = self._weights[blocks] * (self._valid[blocks] >> pixel & 1)
        views, inside = self._cameras[blocks, 0].long(), torch.stack([pixel % SIDE, pixel // SIDE], 1)
        poses, planes = self._poses[views], self._planes[self._cameras[blocks, 1]]
        plane = planes[:, 0] + planes[:, 1] * inside[:, :1] + planes[:, 2] * inside[:, 1:]
        directions = poses[..., 0] * plane[:, :1] + poses[..., 1] * plane[:, 1:] + poses[..., 2]
        if background is None:
            background = uniform[_RAYS.BACKGROUND :][:3].T.contiguous()
        elif background.ndim == 2:
            background = sky_colors(background, directions)
        centres, origins = planes[:, 3] + inside, poses[..., 3].contiguous()
        targets = torch.cat([colors[:, :3], (colors[:, 3] * weights * (pull / count))[:, None]], 1)
        chances = self._cumulative.diff(prepend=self._cumulative.new_zeros(1))[blocks.cpu()].to(weights)
        area = (planes[:, 1, 0] * planes[:, 2, 1] - planes[:, 1, 1] * planes[:, 2, 0]).abs()
        coverage = torch.stack([torch.ones_like(area), area], 1) * ((weights > 0) / chances)[:, None]
        return DrawnRays(
            views,
            centres,
            origins,
            directions,
            colors,
            weights,
            background,
            offsets,
            blocks,
            targets,
            coverage,
        )

    @with_twin(_reference_draw, like=lambda pool, *_, **__: pool._errors)
    def draw(self, count: int, seed: Varying[int], background: Tensor | None, pull: float = 0.0) -> DrawnRays:
        """Stratified, so sorted by view and place. `background` is a colour or a sky; None is random."""
        new, sky = (
            self._errors.new_empty,
            background if background is not None and background.ndim == 2 else None,
        )
        offsets, backgrounds = (
            new(count),
            new(count, 3) if background is None or sky is not None else background,
        )
        (origins, directions), (views, blocks) = new(2, count, 3), new(2, count, dtype=torch.int64)
        (centres, coverage), (colors, targets), weights = new(2, count, 2), new(2, count, 4), new(count)
        arguments = pack(
            "DrawArgs",
            offsets.device,
            cumulative=self._cumulative,
            block_weights=self._weights,
            pixels=self._pixels,
            valid=self._valid,
            cameras=self._cameras,
            poses=self._poses,
            planes=self._planes,
            blocks=blocks,
            views=views,
            centres=centres,
            origins=origins,
            directions=directions,
            colors=colors,
            weights=weights,
            targets=targets,
            coverage=coverage,
            offsets=offsets,
            sky=sky,
            backgrounds=None if backgrounds is background else backgrounds,
            seed=seed,
            pull=pull,
            rays=count,
            block_count=len(self._pixels),
        )
        launch("rays", "draw_rays", arguments, threads=count)
        return DrawnRays(
            views,
            centres,
            origins,
            directions,
            colors,
            weights,
            backgrounds,
            offsets,
            blocks,
            targets,
            coverage,
        )

    def _reference_record(self, batch: DrawnRays, errors: Tensor) -> None:
        used = (batch.weights > 0).float()
        self.news.index_add_(1, batch.blocks, torch.stack([(errors * used).nan_to_num_(0, 0, 0), used]))

    @with_twin(_reference_record)
    def record(self, batch: DrawnRays, errors: Tensor) -> None:
        members = {"blocks": batch.blocks, "weights": batch.weights, "errors": errors, "news": self.news}
        arguments = pack(
            "RecordArgs", errors.device, **members, rays=len(errors), block_count=len(self._pixels)
        )
        launch("rays", "record_errors", arguments, threads=len(errors))

    def refresh(self, ranks: Ranks, sampling: RaySampling) -> None:
        """Makes the chances follow the errors recorded since the last call."""
        ranks.sum(self.news)
        self._sampling = sampling
        total, rays = self.news
        self._errors.mul_(ERROR_MEMORY).add_(total).div_(rays + ERROR_MEMORY)
        self.news.zero_()
        self._set_chances()

    def _set_chances(self) -> None:
        chances = (self._errors + 1e-12) ** self._sampling.draw_exponent
        chances = (chances / chances.mean()).add_(LEAST_CHANCE).div_(1 + LEAST_CHANCE)
        summed = chances.cpu() if backend_for(chances) == "reference" else chances  # mps has no float64
        self._cumulative = summed.cumsum(0, dtype=torch.float64)
        self._weights = chances.pow_(-self._sampling.correction)

    def state_dict(self) -> State:
        return {"errors": self._errors, "news": self.news}

    def load_state_dict(self, state: State) -> None:
        """A pool of another size, on a device with other memory, starts afresh as it does at each turn."""
        errors = stored_tensor(state, "errors", (None,), self._errors.device).clamp_(0, 1e3)
        news = stored_tensor(state, "news", (2, len(errors)), self._errors.device).clamp_(min=0)
        if len(errors) == len(self._errors):
            self._errors, self.news = errors, news
            self._set_chances()


def _uniform(rays: int, seed: int) -> Tensor:
    """(RAY_NUMBERS, rays), as kernels/rays.h makes them. torch has no arithmetic on uint64."""
    bits = np.uint64(seed) + np.arange(rays * _RAYS.RAY_NUMBERS, dtype=np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return torch.from_numpy((bits >> np.uint64(40)).astype(np.float32)).view(rays, -1).T.contiguous() / 2**24


def _contrast(blocks: Tensor, valid: Tensor) -> Tensor:
    """Along each block's diagonal, as a first guess at its error. Plain backgrounds then take few rays."""
    diagonals = blocks[:, :: SIDE + 1].T.contiguous().view(torch.uint8).view(SIDE, -1, 4)
    bits = torch.arange(0, SIDE**2, SIDE + 1, device=valid.device)[:, None]
    ignored = (valid >> bits & 1 == 0)[..., None]
    high, low = diagonals.masked_fill(ignored, 0).amax(0), diagonals.masked_fill(ignored, 255).amin(0)
    return (high - low.minimum(high)).amax(1) / 255


def _block_planes(camera: Camera) -> Tensor:
    """(blocks, 4, 2): (x/z, y/z) at a block's first pixel, its change by column and by row, and that pixel.

    Exact for a pinhole; a lens bends too little within a block to matter.
    """
    first = camera.pixel_centres()[::SIDE, ::SIDE].reshape(-1, 1, 2).double()
    reach = SIDE - 3  # the chord from pixel 1 to pixel 6 fits a curve better than one from end to end
    planes = camera.directions(first + 1 + torch.tensor([[0, 0], [reach, 0], [0, reach]]))[..., :2]
    slopes = (planes[:, 1:] - planes[:, :1]) / reach
    return torch.cat([planes[:, :1] - slopes.sum(1, keepdim=True), slopes, first], 1).float()


def _blocks_of(photo: Photo) -> tuple[Tensor, Tensor]:
    """A photo as (blocks, 64) packed RGBA, and a bit for each pixel that is to be trained on."""
    height, width, channels = photo.pixels.shape
    down, across = math.ceil(height / SIDE), math.ceil(width / SIDE)
    pixels = torch.full((down * SIDE, across * SIDE, 4), 255, dtype=torch.uint8)
    valid = torch.zeros(down * SIDE, across * SIDE, dtype=torch.uint8)
    pixels[:height, :width, :channels] = photo.pixels
    valid[:height, :width] = 1 if photo.ignore is None else ~photo.ignore
    row_bits = valid.view(torch.int64) * 0x0102040810204080 >> 56  # the product gathers eight bytes' low bits
    bits = row_bits.to(torch.uint8).view(down, SIDE, across).transpose(1, 2).reshape(-1).view(torch.int64)
    blocks = pixels.view(torch.int32).view(down, SIDE, across, SIDE).transpose(1, 2)
    return blocks.reshape(-1, SIDE * SIDE), bits
