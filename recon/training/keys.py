"""Keys to the colours of TensorBoard's pictures."""

import torch
from PIL import Image, ImageDraw

from recon.training.pictures import CAPTION_HEIGHT, INK, PANEL_SIDE, PAPER, font, heat_map

BAR_HEIGHT = 10
FACINGS = {  # as `paint_normals` paints them
    "left": (0, 128, 128),
    "right": (255, 128, 128),
    "up": (128, 255, 128),
    "down": (128, 0, 128),
    "you": (128, 128, 255),
}


def with_normals_key(picture: Image.Image) -> Image.Image:
    bar = Image.new("RGB", (len(FACINGS), 1))
    bar.putdata(list(FACINGS.values()))
    return _over_key(picture, bar, [f"faces {name}" for name in FACINGS])


def with_heat_key(picture: Image.Image) -> Image.Image:
    """For a heat map of shares of the highest value."""
    return _over_key(picture, heat_map(torch.linspace(0, 1, 256)[None]), ["0", "", "half", "", "the most"])


def _over_key(picture: Image.Image, bar: Image.Image, labels: list[str]) -> Image.Image:
    """Each label stands under an equal part of the bar."""
    width, top = max(picture.width, PANEL_SIDE + 60), picture.height + 4
    sheet = Image.new("RGB", (width, top + BAR_HEIGHT + CAPTION_HEIGHT), PAPER)
    sheet.paste(picture, ((width - picture.width) // 2, 0))
    sheet.paste(bar.resize((width, BAR_HEIGHT), Image.Resampling.NEAREST), (0, top))
    for number, label in enumerate(labels):
        left = width * (number + 0.5) / len(labels) - font().getlength(label) / 2
        ImageDraw.Draw(sheet).text((left, top + BAR_HEIGHT + 2), label, INK, font())
    return sheet
