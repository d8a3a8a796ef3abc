"""The importance of more Gaussians than can be weighed at once."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

from recon.data.camera import Camera
from recon.export.importance import Importance
from recon.export.viewpoints import Cones
from recon.field.protocol import Color
from recon.points import PointField
from recon.points.order import spatial_order

MOST_AT_ONCE, REGION_GAUSSIANS = 2**21, 2**19  # weighing takes about 500 bytes for each


def weighed_by_region(field: PointField, cameras: Sequence[Camera], background: Color) -> Importance:
    """Each region by itself, through the cameras that face it. What another region hides counts as seen."""
    if field.primitives <= MOST_AT_ONCE:
        return Importance.of(field, cameras, background)
    means, cones = field.gaussians.means, Cones(cameras)
    regions = spatial_order(means).split(REGION_GAUSSIANS)
    weights, effects = means.new_zeros(2, len(means))
    harmonics = means.new_zeros(len(means), 15)
    for rows in regions:
        if facing := [cameras[number] for number in cones.meeting(means[rows].cpu().numpy())]:
            region = replace(field, gaussians=field.gaussians.map(itemgetter(rows)), multipliers=None)
            found, share = Importance.of(region, facing, background), len(facing) / len(cameras)
            weights[rows], effects[rows] = share * found.weights, share * found.effects
            harmonics[rows] = found.harmonics
    return Importance(weights, effects, harmonics)
