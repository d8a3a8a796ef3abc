"""Gaussians as one HTML file that needs no server: a SOG's codes, and page.js to draw them.

viser's renderer would not do: it draws no harmonics, and does not sort in a page that is opened from disk.
"""

import base64
import gzip
import html
import json
import math
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from recon.export.asset import Asset
from recon.export.files import replacing
from recon.export.paths import is_route, level_axes
from recon.export.sog import Sog
from recon.points.lens import NEAR
from recon.points.splats import screen_blur


def write_web_page(sog: Sog, asset: Asset, path: Path) -> None:
    """`sog` is in the normalised frame. It goes in as gzip, since browsers may alter an image's values."""
    (camera, target), up = asset.opening_view(), asset.up
    away = camera.position - target
    distance = float(np.linalg.norm(away))
    scene = {
        "meta": sog.meta,
        "images": [[name, *rows.shape] for name, rows in sog.images.items()],
        "blur": screen_blur("model" in sog.meta),
        "near": NEAR,
        "background": asset.background,
        "up": up.tolist(),
        "front": level_axes(up, away)[0].tolist(),
        "slope": asset.framing().short_side_slope,
        "walks": asset.focus is None and is_route(list(asset.cameras.values())),
        "pace": distance if asset.focus else asset.distance,
        "start": {
            "target": target.tolist(),
            "distance": distance,
            "elevation": math.asin(np.clip(away @ up / distance, -1, 1)),
        },
    }
    codes = b"".join(rows.astype(np.uint8).T.tobytes() for rows in sog.images.values())
    template, script = ((files(__package__) / name).read_text("utf-8") for name in ("page.html", "page.js"))
    page = Template(template).substitute(
        title=html.escape(asset.title),
        background=f"rgb({' '.join(str(round(255 * value)) for value in asset.background)})",
        scene=json.dumps(scene),
        codes=base64.b64encode(gzip.compress(codes, 6, mtime=0)).decode("ascii"),
        script=script,
    )
    with replacing(path) as partial:
        partial.write_bytes(page.encode("utf-8", "replace"))
