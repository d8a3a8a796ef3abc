"""Draws a field all around a point, from the faces of a cube."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from recon.data.camera import Camera
from recon.data.sphere import FACES, Panorama
from recon.export.files import replacing
from recon.export.paths import level_axes
from recon.field.protocol import Color, Field
from recon.field.surface import Surface

FACE_DEGREES = 100  # Gaussians look a little different from face to face, so the faces overlap and blend
SPHERICAL_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")  # of Google's Spherical Video box
SPHERICAL_XML = (
    b'<?xml version="1.0"?><rdf:SphericalVideo xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
    b'xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">'
    b"<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true</GSpherical:Stitched>"
    b"<GSpherical:StitchingSoftware>recon</GSpherical:StitchingSoftware>"
    b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType></rdf:SphericalVideo>"
)


def level_panorama(camera: Camera, up: np.ndarray, width: int, height: int) -> Panorama:
    """Where the camera is, with its heading in the middle."""
    ahead, left = level_axes(up, camera.world_from_camera[:3, 2])
    pose = camera.world_from_camera.copy()
    pose[:3, :3] = np.column_stack([-left, -up, ahead])
    return Panorama.at(pose, width, height)


@dataclass(frozen=True)
class Picture:
    color: Tensor
    alpha: Tensor


@dataclass(frozen=True)
class AllAround:
    """Renders as its field does, but for a `Panorama`."""

    field: Field

    def render(self, camera: Camera, background: Color) -> Picture:
        def draw(face: Camera) -> Tensor:
            rendering = self.field.render(face, background)
            return torch.dstack([rendering.color, rendering.alpha])

        values = _stitched(camera, draw, FACE_DEGREES, "bicubic").clamp(0, 1)
        return Picture(values[..., :3], values[..., 3])

    def render_surface(self, camera: Camera) -> Surface:
        """Blending would invent depths."""

        def draw(face: Camera) -> Tensor:
            surface = self.field.render_surface(face)
            lengths = face.directions(face.pixel_centres(surface.depth.device)).norm(dim=-1)
            return torch.dstack([surface.depth * lengths, surface.normals, surface.alpha])

        values = _stitched(camera, draw, 90.01, "nearest")
        return Surface.where_solid(values[..., 0], values[..., 1:4], values[..., 4])


def tag_as_spherical(video: Path) -> None:
    """Tells players to wrap it around the viewer. It has one track, and its index comes first."""
    content, payload = bytearray(video.read_bytes()), b"uuid" + SPHERICAL_UUID + SPHERICAL_XML
    box = (4 + len(payload)).to_bytes(4) + payload

    def size_at(start: int) -> int:
        return int.from_bytes(content[start : start + 4])

    def find(start: int, *names: bytes) -> int:
        while content[start + 4 : start + 8] not in names:
            if not size_at(start):
                raise OSError(f"{video} has no `{names[0].decode()}` box")
            start += size_at(start)
        return start

    movie = find(0, b"moov")
    track = table = find(movie + 8, b"trak")
    for names in ([b"mdia"], [b"minf"], [b"stbl"], [b"stco", b"co64"]):
        table = find(table + 8, *names)
    kind = ">u4" if content[table + 4 : table + 8] == b"stco" else ">u8"
    np.frombuffer(content, kind, size_at(table + 12), table + 16)[:] += len(box)  # where the frames lie
    end = track + size_at(track)
    for start in (movie, track):
        content[start : start + 4] = (size_at(start) + len(box)).to_bytes(4)
    with replacing(video) as partial, partial.open("wb") as file:
        file.writelines([content[:end], box, memoryview(content)[end:]])


def _stitched(panorama: Camera, draw: Callable[[Camera], Tensor], degrees: float, mode: str) -> Tensor:
    """(H, W, channels). A face counts for less towards its edges."""
    assert isinstance(panorama, Panorama)
    faces = {name: panorama.face(name, degrees) for name in FACES}
    pictures = {name: draw(face) for name, face in faces.items()}
    first = pictures["front"]
    rays = panorama.directions(panorama.pixel_centres(first.device))
    sums = first.new_zeros(*rays.shape[:2], first.shape[2] + 1)
    for name, face in faces.items():
        local = rays @ rays.new_tensor(FACES[name])
        places = local[..., :2] / local[..., 2:].clamp(min=1e-9) * (face.fx / face.cx)
        inside = places.abs().amax(-1) < 1
        places, planes = places[inside], pictures[name].permute(2, 0, 1)[None]
        values = grid_sample(planes, places[None, None], mode, "border", False)[0, :, 0].T
        weights = (1 - places.abs()).prod(-1, keepdim=True)
        sums[inside] += torch.hstack([weights * values, weights])
    return sums[..., :-1] / sums[..., -1:]
