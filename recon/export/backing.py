"""Closes a subject's splats on the sides that no photo shows, as its mesh is closed."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from recon.data.camera import Camera
from recon.export.asset import Asset
from recon.export.closing import Solid, crossings
from recon.export.depth_views import surface_points
from recon.export.footing import Footing
from recon.export.fusion import ROOM, Fusion, NoSurface, bounds_of
from recon.export.meshing import SMALLEST_PIECE
from recon.export.regions import Box
from recon.export.surfaces import ColoredMesh
from recon.export.turning import upright_turn
from recon.points import Gaussians, PointField
from recon.points.gaussians import SH_0
from recon.subject.cutting import tucked_in
from recon.subject.hull import Hull, gaps_to

RESOLUTION, VIEWS, SIDE = 94, 48, 256
SIZE, INSETS = 0.6, (0.8, 1.6, 2.4, 3.2)  # of a cap's Gaussians, in cells
OPACITY_LOGIT = 3.0
REACH = 3  # the sizes of its Gaussians by which a cap stays inside a silhouette, besides a pixel
SOURCES, POWER = 2000, 3  # seen points that colour the caps, by this inverse power of their distances


def backed(asset: Asset, splats: PointField, box: Box | None = None) -> PointField:
    """Gaussians behind the seen surface take any shape that the front allows. Those beyond the smoothest cap
    go, as do loose specks, and new ones cover the cap within the `box`."""
    cameras, axes = asset.sample(VIEWS, SIDE), upright_turn(asset.up, np.zeros(3)).T
    if not len(hits := surface_points(splats, cameras[::3]) @ axes):
        return splats
    try:
        fusion = Fusion(splats, cameras, RESOLUTION, bounds_of(hits, ROOM), axes=axes)
        solid, seen = fusion.solid(Footing.of(fusion.levels, asset.ground)), fusion.point_cloud()
    except NoSurface:  # too thin or too faint to have a back
        return splats

    def cells(places: Tensor) -> tuple[np.ndarray, ...]:
        found = ((places.cpu().numpy() @ axes - solid.origin) / solid.cell).round().astype(int)
        return tuple(found.clip(0, np.array(solid.distances.shape) - 1).T)

    gaussians, allowed = splats.gaussians, (solid.distances < 0) | ~solid.unseen
    attached = _attached(solid, cells(gaussians.means), allowed)
    gaussians = gaussians[torch.from_numpy(attached[cells(gaussians.means)]).to(gaussians.means.device)]
    gaussians = tucked_in(gaussians, lambda ends: torch.from_numpy(allowed[cells(ends)]))
    size, centre = SIZE * solid.cell, axes @ hits.mean(0)
    insides = [_inside(splats, camera, centre, REACH * size) for camera in cameras]
    places = _cap(solid, axes, Hull.of(cameras, insides))
    places = places[box.contains(places)] if box else places
    cap = _balls(places, _colors(places, seen), size).to(gaussians.means)
    return replace(
        splats,
        gaussians=Gaussians.cat([gaussians, replace(cap, antialiased=splats.antialiased)]),
        multipliers=None,
    )


def _attached(solid: Solid, occupied: tuple[np.ndarray, ...], allowed: np.ndarray) -> np.ndarray:
    """The cells that hang together with a sizeable solid. A part that is too thin to have an inside does."""
    inside, floor = solid.distances < 0, solid.floor
    filled = inside.copy()
    filled[occupied] |= allowed[occupied]
    # Lower than the floor, what is not beneath the subject is its shadow.
    filled[..., :floor] = ndimage.binary_dilation(filled[..., floor], iterations=2)[..., None]
    pieces, _ = ndimage.label(filled, np.ones((3, 3, 3)))
    volumes = np.bincount(pieces.ravel(), inside.ravel())
    return filled & (volumes >= SMALLEST_PIECE * volumes.max())[pieces]


def _inside(splats: PointField, camera: Camera, centre: np.ndarray, margin: float) -> Tensor:
    """(H, W) bool: the silhouette, less a margin that has this length at the `centre`."""
    outside = splats.render(camera, (0, 0, 0)).alpha.cpu() < 0.5
    return gaps_to(outside) > 1 + margin * camera.fx / float(np.linalg.norm(camera.position - centre))


def _cap(solid: Solid, axes: np.ndarray, outline: Hull) -> Tensor:
    """(N, 3): beneath the unseen part of its surface, by as little as keeps them within every silhouette."""
    cells, steps = crossings(np.argwhere(solid.distances < 0), lambda cells: solid.distances[tuple(cells.T)])
    waiting, found = ndimage.map_coordinates(solid.unseen, (cells - steps).T, order=0), []
    for inset in INSETS:
        places = (solid.origin + solid.cell * (cells - inset * steps)[waiting]) @ axes.T
        fits = outline.contains(torch.from_numpy(places).float(), slack=0, dissent=0).numpy()
        found.append(places[fits])
        waiting[waiting] = ~fits
    return torch.from_numpy(np.concatenate(found)).float()


def _colors(places: Tensor, seen: ColoredMesh) -> Tensor:
    """(N, 3), by Shepard's interpolation."""
    step = 1 + len(seen.points) // SOURCES
    points, colors = (torch.from_numpy(each[::step]) for each in (seen.points, seen.colors))
    gaps = (torch.cdist(some, points) + 1e-6 for some in places.split(4096))
    return torch.cat([(-POWER * each.log()).softmax(1) @ colors for each in gaps])


def _balls(places: Tensor, colors: Tensor, size: float) -> Gaussians:
    count = len(places)
    return Gaussians(
        means=places,
        log_scales=torch.full((count, 3), float(np.log(size))),
        quaternions=torch.eye(1, 4).repeat(count, 1),
        opacity_logits=torch.full((count, 1), OPACITY_LOGIT),
        sh_dc=(colors - 0.5) / SH_0,
        sh_rest=torch.zeros(count, 3, 15),
    )
