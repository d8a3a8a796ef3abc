"""The stages of kernels/staged.h as plain PyTorch formulas."""

import math

import torch
from torch import Tensor

from recon.data.camera import Lens
from recon.kernels.harmonics import harmonics
from recon.points import splats as s
from recon.points.gaussians import SH_0
from recon.points.lens import camera_parts
from recon.points.reference import OnScreen, on_screen
from recon.points.staged.view import STAGED, StagedCamera


def footprints(
    view: StagedCamera, means: Tensor, quaternions: Tensor, scales: Tensor, opacities: Tensor
) -> tuple[Tensor, ...]:
    options = view.options
    camera = Lens("fisheye" if options.fisheye else "pinhole"), view.values.to(means), view.limits().to(means)

    def projected(rows: Tensor | slice) -> tuple[OnScreen, Tensor]:
        found = on_screen(means[rows], quaternions[rows], scales[rows], *camera, options.near, options.blur)
        shrunk = (found.sharp_determinant / found.determinant).sqrt()
        return found, shrunk if options.antialiased else torch.ones_like(shrunk)

    with torch.no_grad():
        found, compensations = projected(slice(None))
        deviations = (2 * (opacities * compensations / s.MIN_ALPHA).log()).sqrt()
        spread = torch.stack([found.xx, found.yy], 1).sqrt()
        radii = deviations.clamp(max=STAGED.MOST_DEVIATIONS)[:, None] * spread
        radii = radii.clamp(max=STAGED.MOST_RADIUS).ceil()
        size = means.new_tensor([options.width, options.height])
        visible = ((found.centre + radii > 0) & (found.centre - radii < size)).all(1)
        visible &= (found.depth > options.near) & (found.depth < options.far)
        visible &= (
            (found.determinant > 0) & (found.determinant < 1e30) & (radii.amax(1) > options.radius_clip)
        )
    found, compensations = projected(visible)  # again, so that a culled row's NaN reaches no gradient
    conics = torch.stack([found.yy, -found.xy, found.xx], 1) / found.determinant[:, None]
    results = radii[visible], found.centre, found.depth, conics, compensations
    return tuple(_spread(rows, visible) for rows in results)


def colors(view: StagedCamera, degree: int, means: Tensor, coefficients: Tensor, radii: Tensor) -> Tensor:
    visible, terms = radii[:, 0] > 0, (degree + 1) ** 2
    directions = means[visible] - camera_parts(view.values)["position"].to(means)
    basis = harmonics(torch.nn.functional.normalize(directions, dim=1))
    basis = torch.nn.functional.pad(basis, (1, 0), value=SH_0)[:, :terms, None]
    return _spread(((basis * coefficients[visible, :terms]).sum(1) + 0.5).clamp(min=0), visible)


def splats(
    centres: Tensor, depths: Tensor, conics: Tensor, opacities: Tensor, colors: Tensor, radii: Tensor
) -> Tensor:
    visible = radii[:, 0] > 0
    xx, xy, yy = (conics[visible] / math.log(4)).unbind(1)
    p, log_opacity = xx.sqrt(), opacities[visible].log2()
    q = xy / p
    r = torch.maximum(yy - q * q, 1e-7 * yy).sqrt()
    reach_y = (log_opacity - s.LOG_MIN_ALPHA).clamp(min=0).sqrt() / r
    reach = torch.stack([reach_y * yy.sqrt() / p, reach_y], 1).detach()
    shapes = torch.stack([p, q, r, log_opacity], 1)
    columns = [centres[visible], shapes, colors[visible], depths[visible, None], reach]
    return _spread(torch.cat(columns, 1), visible)


def _spread(rows: Tensor, mask: Tensor) -> Tensor:
    return rows.new_zeros(len(mask), *rows.shape[1:]).index_put((mask,), rows)
