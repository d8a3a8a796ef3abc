"""Points for the sky, and whatever else the scene's own points leave out."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recon.data.normalise import all_look_down, capture_radius, is_wide
from recon.data.sampling import spread_views
from recon.data.scene import Points, Scene, View
from recon.init.model import joined

DEPTH = 4.0  # in the capture's radii
SIDE = 24  # of the grid over a photo whose empty cells get distant points
VIEWS = 16
LOWEST = -0.3  # in a wide capture: the sine of a point's angle above the horizon


def with_distant_points(points: Points, scene: Scene) -> Points:
    """Adds points far behind the parts of the photos that show no point.

    Without them, the nearest points fill those parts by drifting towards the cameras, where they hide the
    scene from other views. They lie beyond the whole capture, where a few photos' worth serves all cameras.
    A flight gets none below it, where they would only show through the ground.
    """
    cameras, found = [view.camera for view in scene.train], []
    depth = DEPTH * capture_radius(cameras)
    lowest = LOWEST if is_wide(cameras) or all_look_down(cameras, scene.up) else -math.inf
    for view in spread_views(scene.train, VIEWS):
        origins, directions, colors = _gaps(points.positions, view)
        is_sky = normalize(directions) @ directions.new_tensor(scene.up) > lowest
        found.append(Points(origins + depth * directions, colors).select(is_sky))
    return joined(points, *found)


def _gaps(positions: Tensor, view: View) -> tuple[Tensor, Tensor, Tensor]:
    """The origins, directions and colours of rays that pass no point."""
    camera, photo = view.camera, view.photo()
    cell = math.sqrt(camera.width * camera.height) / SIDE
    grid = camera.resized(math.ceil(camera.width / cell), math.ceil(camera.height / cell))
    size = torch.tensor([grid.width, grid.height])
    places, depths = grid.project(positions)
    columns, rows = places[(depths > 0) & ((places >= 0) & (places < size)).all(1)].long().T
    covered = torch.zeros(1, grid.height, grid.width)
    covered[0, rows, columns] = 1
    gaps = torch.max_pool2d(covered, 3, stride=1, padding=1)[0] == 0

    centres = grid.pixel_centres() * torch.tensor([camera.width, camera.height]) / size
    columns, rows = centres.long().unbind(2)
    if photo.ignore is not None:
        gaps &= ~photo.ignore[rows, columns]
    origins, directions = grid.rays()
    return origins[gaps], directions[gaps], photo.pixels[rows, columns, :3][gaps] / 255
