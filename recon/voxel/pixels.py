"""The training pixels, from which batches of rays are drawn where the error is."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from recon.cpu.memory import on_huge_pages
from recon.data.camera import Camera
from recon.data.scene import View
from recon.field.protocol import State
from recon.field.ranks import Ranks
from recon.field.stored import stored_tensor
from recon.field.transfers import upload
from recon.kernels import backend_for
from recon.kernels.constants import constants
from recon.kernels.structs import pack
from recon.voxel.dispatch import dispatch
from recon.voxel.recipe import Recipe
from recon.voxel.samples import Rays

SIDE = constants("kernels/rays.h").BLOCK_SIDE  # of a block of pixels


@dataclass(frozen=True)
class Batch:
    rays: Rays
    colors: Tensor  # (R, 4): straight RGBA
    weights: Tensor  # (R,): about 1 on average; 0 for ignored pixels
    blocks: Tensor  # (R,)


class PixelPool:
    """Some views' photos, still 8-bit, in blocks that each keep a running error."""

    def __init__(self, views: list[View], device: torch.device, recipe: Recipe) -> None:
        self._recipe = recipe
        counts = [
            math.ceil(view.camera.height / SIDE) * math.ceil(view.camera.width / SIDE) for view in views
        ]
        self._pixels = on_huge_pages(torch.empty(sum(counts), SIDE**2, dtype=torch.int32, device=device))
        self._valid = torch.empty(sum(counts), dtype=torch.int64, device=device)  # a bit a pixel
        planes: dict[object, int] = {}
        tables: list[Tensor] = []
        plane_rows = []
        for view, pixels, valid in zip(
            views, self._pixels.split(counts), self._valid.split(counts), strict=True
        ):
            if view.camera.intrinsics not in planes:
                planes[view.camera.intrinsics] = sum(map(len, tables))
                tables.append(_block_planes(view.camera))
            plane_rows.append(planes[view.camera.intrinsics] + torch.arange(len(pixels), dtype=torch.int32))
            for total, part in zip((pixels, valid), _blocks_of(view), strict=True):
                total.copy_(part)
        self._planes = torch.cat(tables).to(device)
        view_rows = torch.repeat_interleave(torch.tensor(counts)).int()
        self._cameras = torch.stack([view_rows, torch.cat(plane_rows)], 1).to(device)
        self._poses = (
            torch.stack([torch.tensor(view.camera.world_from_camera[:3]) for view in views])
            .float()
            .to(device)
        )
        self._errors = torch.cat(
            list(map(_expected_errors, self._pixels.split(counts), self._valid.split(counts)))
        )
        self.news = self._errors.new_zeros(2, sum(counts))  # error and rays since the last refresh
        self._set_chances()

    def draw(self, count: int, generator: torch.Generator) -> Batch:
        """Stratified, so the rays come sorted by view and by place."""
        device = self._pixels.device
        uniform = upload(torch.rand(3, count, generator=generator), device)
        if backend_for(uniform) == "reference":
            return self._reference_draw(uniform)
        origins, directions = uniform.new_empty(2, count, 3)
        outputs = {"colors": uniform.new_empty(count, 4), "weights": uniform.new_empty(count)}
        outputs["blocks"] = uniform.new_empty(count, dtype=torch.int64)
        arguments = pack(
            "DrawArgs",
            device,
            cumulative=self._cumulative,
            block_weights=self._weights,
            pixels=self._pixels,
            valid=self._valid,
            cameras=self._cameras,
            poses=self._poses,
            planes=self._planes,
            uniform=uniform,
            origins=origins,
            directions=directions,
            **outputs,
            rays=count,
            block_count=len(self._pixels),
        )
        dispatch("rays", "draw_rays", arguments, uniform, count)
        return Batch(Rays(origins, directions, uniform[2]), **outputs)

    def _reference_draw(self, uniform: Tensor) -> Batch:
        count = uniform.shape[1]
        strata = torch.arange(count, device=uniform.device) + uniform[0].double()
        blocks = torch.searchsorted(self._cumulative[:-1], strata * (self._cumulative[-1] / count))
        pixel = (uniform[1] * SIDE**2).long()
        colors = self._pixels[blocks, pixel].view(torch.uint8).view(-1, 4) / 255
        weights = self._weights[blocks] * (self._valid[blocks] >> pixel & 1)
        poses, planes = self._poses[self._cameras[blocks, 0]], self._planes[self._cameras[blocks, 1]]
        plane = planes[:, 0] + planes[:, 1] * (pixel & 7)[:, None] + planes[:, 2] * (pixel >> 3)[:, None]
        directions = poses[..., 0] * plane[:, :1] + poses[..., 1] * plane[:, 1:] + poses[..., 2]
        return Batch(Rays(poses[..., 3].contiguous(), directions, uniform[2]), colors, weights, blocks)

    def record(self, batch: Batch, errors: Tensor) -> None:
        used = (batch.weights > 0).float()
        self.news[0].index_add_(0, batch.blocks, (errors * used).nan_to_num_(0, 0, 0))
        self.news[1].index_add_(0, batch.blocks, used)

    def refresh(self, ranks: Ranks) -> None:
        """Makes the chances follow the errors recorded since the last call."""
        ranks.sum(self.news)
        total, rays = self.news
        memory = 3.0  # the old error counts as this many rays
        self._errors.mul_(memory).add_(total).div_(rays + memory)
        self.news.zero_()
        self._set_chances()

    def _set_chances(self) -> None:
        chances = (self._errors + 1e-12) ** self._recipe.draw_exponent
        chances = (chances / chances.mean()).add_(0.1).div_(1.1)
        self._cumulative = chances.cumsum(0, dtype=torch.float64)
        self._weights = chances.pow_(-self._recipe.correction)

    def state_dict(self) -> State:
        return {"errors": self._errors, "news": self.news}

    def load_state_dict(self, state: State) -> None:
        self._errors = stored_tensor(state, "errors", self._errors.shape, self._errors.device).clamp_(0, 1e3)
        self.news = stored_tensor(state, "news", self.news.shape, self._errors.device).clamp_(min=0)
        self._set_chances()


def _expected_errors(blocks: Tensor, valid: Tensor) -> Tensor:
    """A first guess, from the contrast along each block's diagonal. Plain backdrops then take few rays."""
    diagonals = blocks[:, :: SIDE + 1].T.contiguous().view(torch.uint8).view(SIDE, -1, 4)
    bits = torch.arange(0, SIDE**2, SIDE + 1, device=valid.device)[:, None]
    ignored = (valid >> bits & 1 == 0)[..., None]
    high, low = diagonals.masked_fill(ignored, 0).amax(0), diagonals.masked_fill(ignored, 255).amin(0)
    contrast = (high - low.minimum(high)).amax(1) / 255
    return 0.03 * contrast.square() + 5e-5


def _block_planes(camera: Camera) -> Tensor:
    """(blocks, 3, 2): (x/z, y/z) at a block's first pixel, and its change by column and by row.

    Exact for a pinhole; a lens bends too little within a block to matter.
    """
    first = camera.pixel_centres()[::SIDE, ::SIDE].reshape(-1, 1, 2).double()
    reach = SIDE - 3  # the chord from pixel 1 to pixel 6 fits a curve better than one from end to end
    planes = camera.directions(first + 1 + torch.tensor([[0, 0], [reach, 0], [0, reach]]))[..., :2]
    slopes = (planes[:, 1:] - planes[:, :1]) / reach
    return torch.cat([planes[:, :1] - slopes.sum(1, keepdim=True), slopes], 1).float()


def _blocks_of(view: View) -> tuple[Tensor, Tensor]:
    """A photo as (blocks, 64) packed RGBA, and a bit for each pixel that is to be trained on."""
    photo = view.photo()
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
