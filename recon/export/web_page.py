"""Gaussians as one HTML file, which holds viser's WebGL client and needs no server."""

import html
import io
import logging
import math
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from recon.export.exhibit import Exhibit
from recon.export.extras import import_extra
from recon.export.files import replacing
from recon.export.pictures import to_bytes
from recon.points import PointField
from recon.points.densify import spatial_order
from recon.points.gaussians import SH_0, rotation_matrices

WIDEST = 200  # a standard deviation, once stretched: viser keeps covariances as half floats
POSITION_STEPS = 2**13  # across the radius of what is in view
# viser reads the field of view from the address, and it is the vertical one. A tall window needs more.
WIDEN_IF_TALL = """<script>if (innerHeight > innerWidth) {
const fov = 2 * Math.atan(%r * innerHeight / innerWidth);
history.replaceState(null, "", "?initialCameraFov=" + fov.toFixed(4));
} else if (location.search.startsWith("?initialCameraFov=")) history.replaceState(null, "", "?");</script>"""

log = logging.getLogger(__name__)


def write_web_page(exhibit: Exhibit, path: Path) -> None:
    """viser draws no harmonics, so only the base colours are written."""
    viser, field = import_extra("viser", "viewer"), exhibit.field
    assert isinstance(field, PointField)
    if field.antialiased:
        log.warning(
            "%s cannot draw antialiased Gaussians as they were trained: thin things look thicker.", path
        )
    order = spatial_order(field.gaussians.means)
    gaussians = field.gaussians.map(lambda tensor: tensor[order].cpu())
    axes = rotation_matrices(gaussians.quaternions) * gaussians.log_scales.clamp(max=4).exp()[:, None]
    # Powers of two leave the positions' last bits zero, for the compressor.
    stretch = 2.0 ** math.floor(math.log2(WIDEST / max(float(axes.norm(dim=1).max()), 0.05)))
    step = 2.0 ** math.floor(math.log2((exhibit.focus[1] if exhibit.focus else 1) / POSITION_STEPS))
    (camera, target), framing = exhibit.opening_view(), exhibit.framing()
    with redirect_stdout(io.StringIO()):  # its banner
        server = viser.ViserServer("127.0.0.1", 0, verbose=False)
        try:
            server.gui.configure_theme(show_logo=False)
            server.scene.set_up_direction(tuple(exhibit.up))
            server.scene.set_background_image(np.full((1, 1, 3), exhibit.background), "png")
            server.scene.add_gaussian_splats(
                "/splats",
                ((gaussians.means / step).round() * step * stretch).numpy(),
                (axes @ axes.mT * stretch**2).numpy(),
                to_bytes(0.5 + SH_0 * gaussians.sh_dc),
                to_bytes(gaussians.opacity_logits.sigmoid()),
                scale=1 / stretch,
            )
            initial = server.initial_camera
            initial.position, initial.look_at = camera.position, target
            initial.fov, initial.near, initial.far = 2 * math.atan(framing.short_side_slope), 0.01, 1e4
            page = server.scene.as_html()
        finally:
            server.stop()
    title = f"<title>{html.escape(exhibit.title)}</title>"
    page = page.replace("<title>Viser</title>", title + WIDEN_IF_TALL % framing.short_side_slope, 1)
    with replacing(path) as partial:
        partial.write_bytes(page.encode("utf-8", "replace"))
