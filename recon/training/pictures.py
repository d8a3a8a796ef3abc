"""The pictures that TensorBoard shows."""

from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import interpolate

from recon.data.camera import Camera
from recon.export.pictures import paint_normals
from recon.field.protocol import Field, Rendering

PANEL_SIDE = 320
CAPTION_HEIGHT = 20
FULL_ERROR = 0.25  # the mean absolute error that is drawn brightest
PAPER, INK = (24, 24, 28), (230, 230, 230)
HEAT = ((0, 0, 8), (70, 20, 110), (180, 55, 90), (248, 140, 20), (252, 250, 175))


def to_image(values: Tensor) -> Image.Image:
    """From (H, W, 3) or (H, W) in [0, 1]."""
    return Image.fromarray((values.detach().nan_to_num().clamp(0, 1) * 255).round().byte().cpu().numpy())


def heat_map(values: Tensor) -> Image.Image:
    """(H, W) in [0, 1], from black through red to yellow. Small ones are enlarged without blur."""
    return _enlarged(_heat(values))


def comparison(rendering: Rendering, target: Tensor, caption: str) -> Image.Image:
    """The photo and the render side by side, over depth and error."""
    error = (rendering.color - target).abs().mean(2, keepdim=True) / FULL_ERROR
    layers = torch.cat(
        [target, rendering.color, rendering.depth[..., None], rendering.alpha[..., None], error], 2
    )
    height, width = (max(1, round(side * PANEL_SIDE / max(target.shape[:2]))) for side in target.shape[:2])
    mode = "area" if height < len(target) else "nearest-exact"
    layers = interpolate(layers[None].permute(0, 3, 1, 2), (height, width), mode=mode)[0].permute(1, 2, 0)
    panels = {
        f"photo: {caption}": to_image(layers[..., 0:3]),
        "render": to_image(layers[..., 3:6]),
        "depth (bright is near)": _heat(_nearness(layers[..., 6], layers[..., 7])),
        f"error (0 to {FULL_ERROR})": _heat(layers[..., 8]),
    }
    return captioned_grid(panels, columns=2)


def normals(field: Field, camera: Camera) -> Image.Image:
    """Small ones are enlarged without blur."""
    return _enlarged(Image.fromarray(paint_normals(field.render_surface(camera), camera, (0.0, 0.0, 0.0))))


def captioned_grid(panels: dict[str, Image.Image], columns: int) -> Image.Image:
    """Equal-sized panels, each under its caption."""
    width, height = next(iter(panels.values())).size
    sheet = Image.new(
        "RGB", ((width + 2) * columns - 2, (height + CAPTION_HEIGHT) * -(-len(panels) // columns)), PAPER
    )
    for index, (caption, panel) in enumerate(panels.items()):
        cell = Image.new("RGB", (width, height + CAPTION_HEIGHT), PAPER)
        cell.paste(panel, (0, CAPTION_HEIGHT))
        ImageDraw.Draw(cell).text((4, 2), caption, INK, font())
        sheet.paste(cell, (index % columns * (width + 2), index // columns * cell.height))
    return sheet


@cache
def font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


def _enlarged(image: Image.Image) -> Image.Image:
    zoom = max(1, PANEL_SIDE // max(image.size))
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)


def _heat(values: Tensor) -> Image.Image:
    image = to_image(values.float())
    stops = np.linspace(0, 255, len(HEAT))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in np.transpose(HEAT)], axis=1)
    image.putpalette(palette.astype(np.uint8).tobytes())
    return image.convert("RGB")


def _nearness(depth: Tensor, alpha: Tensor) -> Tensor:
    """Inverse depth, stretched over its range on what is solid; 0 where nothing is hit."""
    disparity = 1 / depth.clamp_min(1e-6)
    solid = disparity[::4, ::4][((alpha > 0.5 * alpha.max()) & (depth > 0))[::4, ::4]]
    if solid.numel() == 0:
        return torch.zeros_like(depth)
    far, near = solid.quantile(solid.new_tensor([0.02, 0.98]))
    return (0.15 + 0.85 * ((disparity - far) / (near - far + 1e-9)).clamp(0, 1)) * alpha * (depth > 0)
