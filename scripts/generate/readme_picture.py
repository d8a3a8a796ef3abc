"""Makes the README's picture from a finished run of `recon demo`.

python scripts/generate/readme_picture.py runs/demo-points
"""

import argparse
import io
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont

from recon import load_run
from recon.export.files import replacing
from recon.export.pictures import ColorScale, to_bytes

MOST_BYTES = 300_000
CAPTION_HEIGHT = 34


def panels(folder: Path, view_index: int) -> dict[str, Image.Image]:
    run = load_run(folder)
    if run.metrics is None:
        raise SystemExit(f"{folder} is not a finished run.")
    view = run.scene().test[view_index]
    rendering = run.field.render(view.camera, run.background)

    def painted(values: torch.Tensor, bright_is_low: bool) -> Image.Image:
        scale = ColorScale.spanning(values[rendering.alpha > 0.5])
        scale = scale.reversed() if bright_is_low else scale
        return Image.fromarray(scale.paint(values, rendering.alpha, run.background))

    score, seconds = run.metrics["views"][view_index]["psnr"], run.metrics["train_seconds"]
    return {
        "held-out photo": Image.fromarray(to_bytes(view.photo().composite(run.background))),
        f"render after {seconds:.0f} s: {score:.1f} dB": Image.fromarray(to_bytes(rendering.color)),
        "depth": painted(rendering.depth, bright_is_low=True),
        "learning-rate multiplier": painted(run.field.render_rates(view.camera), bright_is_low=False),
    }


def captioned_row(images: dict[str, Image.Image]) -> Image.Image:
    width, height = next(iter(images.values())).size
    sheet = Image.new("RGB", (width * len(images), height + CAPTION_HEIGHT), "white")
    for index, (caption, image) in enumerate(images.items()):
        sheet.paste(image, (index * width, 0))
        place = ((index + 0.5) * width, height)
        ImageDraw.Draw(sheet).text(place, caption, (60, 60, 66), ImageFont.load_default(19), anchor="ma")
    return sheet


def small_png(image: Image.Image) -> bytes:
    """Drops the lowest bits of each channel until the file is small enough."""
    for step in (1, 2, 4, 8):
        file = io.BytesIO()
        image.point([min(255, step * round(value / step)) for value in range(256)] * 3).save(
            file, "png", optimize=True
        )
        if file.tell() < MOST_BYTES:
            return file.getvalue()
    raise SystemExit(f"The picture does not fit {MOST_BYTES:,} bytes. Use a run with smaller photos.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--view", type=int, default=0, help="which test view")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[2] / "docs/images/demo.png")
    args = parser.parse_args()
    with replacing(args.output) as partial:
        size = partial.write_bytes(small_png(captioned_row(panels(args.run, args.view))))
    print(f"Wrote {args.output}: {size:,} bytes")


if __name__ == "__main__":
    main()
