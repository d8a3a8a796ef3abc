"""Paints a mesh's texture from the photos, with their exposure undone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from recon.data.camera import Camera, fitted
from recon.data.scene import Photo
from recon.export.asset import Asset
from recon.export.meshing import Mesh, unit_rows
from recon.export.pictures import progress, to_bytes
from recon.export.surfaces import ColoredMesh, Texture
from recon.export.triangles import cover
from recon.export.unwrapping import Atlas, unwrapped
from recon.export.viewpoints import covering_numbers
from recon.field.protocol import Field

USUAL_PHOTOS = 100
PROBE_SIDE = 320  # of the renders that a photo's exposure and occluders are found by
LONGEST_SIDE = 2048  # of a photo as it is used
OCCLUDED = 0.05  # where the field is nearer than the mesh by this share, a photo shows something else
CLIPPED = 0.98
FACING_POWER = 0.5  # a slanted view also counts less by having fewer pixels
NEIGHBOURS = 0.1  # the weight of the texels around one, which a slanted view may have missed
PRIOR = 1e-3  # the weight of the mesh's own colours, where a pixel that sees a texel head on has 1

Photos = Mapping[str, Callable[[], Photo]]


@dataclass(frozen=True)
class SourceView:
    """One view of the scene."""

    camera: Camera
    color: Tensor  # (H, W, 3), at the field's exposure
    trust: Tensor  # (H, W)
    gains: Tensor  # (3,): the photo over the field


def textured(surface: ColoredMesh, asset: Asset, photos: Photos, longest_side: int) -> ColoredMesh:
    """`photos` are by the names of the asset's cameras. If none shows the mesh, renders stand in.

    The asset's field should be whole, since the photos also show what a crop has removed.
    """
    assert surface.faces is not None
    views: list[tuple[Camera, Callable[[], Photo] | None]]
    views = [(camera, photos[name]) for name, camera in asset.cameras.items() if name in photos]
    views = [views[n] for n in covering_numbers(asset.field, [camera for camera, _ in views], USUAL_PHOTOS)]
    views = views or [(camera, None) for camera in asset.viewpoints(USUAL_PHOTOS)]
    footprints = np.array([_footprint(surface.points, camera) for camera, _ in views])
    if photos and np.isnan(footprints).all():
        return textured(surface, asset, {}, longest_side)
    atlas = unwrapped(Mesh(surface.points, surface.faces), np.nanpercentile(footprints, 25), longest_side)
    points, normals, colors = (x[atlas.sources] for x in (surface.points, surface.normals, surface.colors))
    canvas, gains = _Canvas(Mesh(points, atlas.faces), atlas), []
    for (camera, photo), footprint in zip(progress(views, "Baking"), footprints, strict=True):
        if np.isfinite(footprint):  # a pixel is made as large as a texel, so that none is missed
            camera = _scaled(camera, footprint / atlas.texel)
            source = (
                _from_render(asset.field, camera)
                if photo is None
                else _from_photo(asset.field, camera, photo())
            )
            canvas.paint(source, asset.field.render_surface(fitted(camera, PROBE_SIDE)).depth.cpu())
            gains.append(source.gains)
    image = canvas.image(colors, torch.stack(gains).median(0).values)
    return ColoredMesh(points, normals, colors, atlas.faces, Texture(atlas.uv, image))


def exposure_gains(photo: Tensor, render: Tensor, counted: Tensor) -> Tensor:
    """(3,): the photo's channels over the render's, on the `counted` pixels that are not clipped."""
    counted = counted[..., None] & (photo < CLIPPED) & (render < CLIPPED)
    photo_sums, render_sums = ((image * counted).sum((0, 1)) + 1 for image in (photo, render))
    return photo_sums / render_sums


def _footprint(points: np.ndarray, camera: Camera) -> float:
    """The typical size of the camera's pixel on the points in its picture."""
    pixels, depths = camera.project(torch.from_numpy(points))
    framed = (depths > 0) & camera.contains(pixels)
    return float(depths[framed].median()) / camera.fx


def _scaled(camera: Camera, factor: float) -> Camera:
    return fitted(
        camera.resized(2 * camera.width, 2 * camera.height),
        min(factor * max(camera.width, camera.height), LONGEST_SIDE),
    )


def _resized(image: Tensor, camera: Camera) -> Tensor:
    """(H, W, C) at the camera's size."""
    planes = interpolate(
        image.permute(2, 0, 1)[None], (camera.height, camera.width), mode="bicubic", antialias=True
    )
    return planes[0].permute(1, 2, 0).clamp(0, 1)


def _from_render(field: Field, camera: Camera) -> SourceView:
    rendering = field.render(camera, (0.0, 0.0, 0.0))
    color, alpha = rendering.color.cpu(), rendering.alpha.cpu()
    return SourceView(camera, color / alpha.clamp_min(1e-3)[..., None], alpha, torch.ones(3))


def _from_photo(field: Field, camera: Camera, photo: Photo) -> SourceView:
    pixels = photo.pixels / 255
    trust = pixels[..., 3:] if pixels.shape[2] == 4 else torch.ones_like(pixels[..., :1])
    trust = trust if photo.ignore is None else trust * ~photo.ignore[..., None]
    weighted = torch.cat([pixels[..., :3] * trust, trust], 2)

    def at(camera: Camera) -> tuple[Tensor, Tensor]:
        color, trust = _resized(weighted, camera).split(3, 2)
        return (color / trust.clamp_min(1e-3)).clamp_max(1), trust[..., 0]

    render = _from_render(field, fitted(camera, PROBE_SIDE))
    color, trust = at(render.camera)
    gains = exposure_gains(color, render.color, (trust > CLIPPED) & (render.trust > CLIPPED))
    color, trust = at(camera)
    return SourceView(camera, color / gains, trust, gains)


class _Canvas:
    """Each texel's weighted sum of colours, and its sum of weights."""

    def __init__(self, mesh: Mesh, atlas: Atlas) -> None:
        self._mesh, self._size = mesh, (atlas.width, atlas.height)
        self._places = (atlas.uv * self._size).astype(np.float32)
        self._normals = unit_rows(mesh.face_normals())
        self._centres = mesh.points[mesh.faces].mean(1)
        self._sums = torch.zeros(atlas.height * atlas.width, 4)

    def paint(self, source: SourceView, field_depth: Tensor) -> None:
        camera = source.camera
        places, depths = (x.numpy() for x in camera.project(torch.from_numpy(self._mesh.points)))
        seen = cover(places, depths, self._mesh.faces, camera.width, camera.height)
        found = torch.from_numpy(seen.interpolate(np.column_stack([self._places, depths])))
        pixels = torch.from_numpy(seen.pixels)
        nearest = interpolate(field_depth[None, None], source.trust.shape, mode="nearest-exact").take(pixels)
        facing = (unit_rows(camera.position - self._centres) * self._normals).sum(1).clip(
            0.05
        ) ** FACING_POWER
        weights = source.trust.take(pixels) * torch.from_numpy(facing[seen.faces]).float()
        weights *= (nearest == 0) | (nearest > (1 - OCCLUDED) * found[:, 2])
        self._add(
            found[:, :2],
            torch.cat([source.color.flatten(0, 1)[pixels], torch.ones(len(pixels), 1)], 1) * weights[:, None],
        )

    def _add(self, places: Tensor, values: Tensor) -> None:
        width, height = self._size
        x, y = places.long().unbind(1)
        self._sums.index_add_(0, y.clamp(0, height - 1) * width + x.clamp(0, width - 1), values)

    def image(self, colors: np.ndarray, gains: Tensor) -> np.ndarray:
        """(H, W, 3) bytes. What no photo shows has the points' `colors`, and the gaps the nearest texel's."""
        width, height = self._size
        around = avg_pool2d(
            self._sums.view(1, height, width, 4).permute(0, 3, 1, 2), 3, 1, 1, divisor_override=1
        )
        sums = (self._sums + NEIGHBOURS * around[0].flatten(1).T) * torch.cat([gains, torch.ones(1)])
        charts = cover(self._places, np.ones(len(self._places)), self._mesh.faces, width, height)
        own = charts.interpolate(np.column_stack([colors, np.ones(len(colors))]).astype(np.float32))
        sums[charts.pixels] += PRIOR * torch.from_numpy(own)
        image = to_bytes(sums[:, :3] / sums[:, 3:]).reshape(height, width, 3)
        empty = (sums[:, 3] == 0).view(height, width).numpy()
        return image[
            tuple(ndimage.distance_transform_edt(empty, return_distances=False, return_indices=True))
        ]
