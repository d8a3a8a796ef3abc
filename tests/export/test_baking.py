from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from recon.data import Lens
from recon.data.scene import Photo
from recon.export.baking import textured
from recon.export.meshing import Mesh
from recon.export.surfaces import ColoredMesh, write_glb, write_obj
from recon.export.triangles import cover
from recon.export.unwrapping import unwrapped
from tests.export.helpers import TRANSFORM, Ball, asset_of, ring

CAMERAS = ring(6, size=96)
SPHERE = trimesh.creation.icosphere(3)
GREY = ColoredMesh(
    (Ball.centre + Ball.radius * SPHERE.vertices).astype(np.float32),
    np.array(SPHERE.vertices),
    np.full((len(SPHERE.vertices), 3), 0.5),
    np.array(SPHERE.faces),
)
RED, BLUE = np.array([204, 51, 51]), np.array([51, 51, 204])


def photo_of(field, camera, gains=(1, 1, 1)):
    color = field.render(camera, (0.0, 0.0, 0.0)).color * torch.tensor(gains)
    return Photo((255 * color).round().byte())


def baked(photos, cameras=CAMERAS, field=None):
    asset = asset_of(field or Ball(), cameras)
    named = {name: (lambda photo=photo: photo) for name, photo in zip(asset.cameras, photos, strict=False)}
    return textured(GREY, asset, named, 256)


def colors(surface, low, high):
    """Of the texture at the middles of the faces between two heights on the unit sphere."""
    heights = (surface.points[surface.faces, 2].mean(1) - Ball.centre[2]) / Ball.radius
    image, uv = surface.texture.image, surface.texture.uv[surface.faces].mean(1)
    x, y = (uv[(heights > low) & (heights < high)] * image.shape[1::-1]).astype(int).T
    return image[y, x].astype(int)


def test_a_pixel_shows_the_nearest_face_in_perspective():
    places = np.array([[0, 0], [8, 0], [0, 8], [-9, -9], [40, -9], [-9, 40], [8, 8.0]])
    depths, faces = np.array([1, 3, 1, 5, 5, 5, -1.0]), np.array([[0, 1, 2], [5, 4, 3], [1, 2, 6]])
    seen = cover(places, depths, faces, 8, 6)
    rows, columns = np.divmod(seen.pixels, 8)
    assert len(rows) == 48 and ((seen.faces == 0) == (rows + columns <= 7)).all()
    along = (columns[seen.faces == 0] + 0.5) / 8
    np.testing.assert_allclose(
        seen.interpolate(depths[:, None])[seen.faces == 0, 0], 1 / (1 - along + along / 3), rtol=1e-5
    )


def test_charts_do_not_overlap_and_their_texels_have_the_size_asked_for():
    atlas = unwrapped(mesh := Mesh(GREY.points, GREY.faces), 0.005, 4096)
    places = atlas.uv * [atlas.width, atlas.height]
    area = np.abs(Mesh(np.pad(places, [(0, 0), (0, 1)]), atlas.faces).face_normals()[:, 2]).sum()
    assert len(
        cover(places, np.ones(len(places)), atlas.faces, atlas.width, atlas.height).pixels
    ) == pytest.approx(area, rel=0.01)
    assert area * 0.005**2 == pytest.approx(4 * np.pi * Ball.radius**2, rel=0.1)
    assert sorted(map(tuple, atlas.sources[atlas.faces])) == sorted(map(tuple, GREY.faces))
    small = unwrapped(mesh, 0.005, 64)
    assert max(small.width, small.height) <= 64


@pytest.mark.parametrize("lens", [Lens(), Lens("opencv", (-0.4, 0.1))])
@pytest.mark.parametrize("has_photos", [True, False])
def test_the_texture_shows_the_ball_and_elsewhere_the_points_colours(lens, has_photos):
    cameras = [replace(camera, lens=lens) for camera in CAMERAS]
    surface = baked([photo_of(Ball(), camera) for camera in cameras if has_photos], cameras)
    assert np.abs(colors(surface, 0.06, 0.8) - RED).max() < 15
    assert np.abs(colors(surface, -0.3, -0.06) - BLUE).max() < 15
    assert np.abs(colors(surface, -1, -0.9) - 128).max() <= 1


def test_each_photos_exposure_is_undone():
    gains = [(0.6, 0.6, 0.6), (1, 1, 1), (1.2, 1, 0.7), (1, 1, 1), (0.7, 1.2, 1.2), (1, 1, 1)]
    surface = baked([photo_of(Ball(), camera, gain) for camera, gain in zip(CAMERAS, gains, strict=True)])
    assert np.abs(colors(surface, 0.06, 0.8) - RED).max() < 15


@pytest.mark.parametrize("cause", ["mask", "alpha", "occluder"])
def test_what_is_not_the_mesh_is_not_painted_on_it(cause):
    class Screened(Ball):
        def render_surface(self, camera):
            surface = super().render_surface(camera)
            is_first = np.allclose(camera.position, CAMERAS[0].position)
            return replace(surface, depth=surface.depth / 2) if is_first else surface

    photos = [photo_of(Ball(), camera) for camera in CAMERAS]
    pixels, blot = photos[0].pixels, torch.zeros(96, 96, dtype=torch.bool)
    blot[26:40, 40:56] = True
    pixels[blot] = torch.tensor([0, 255, 0], dtype=torch.uint8)
    assert colors(baked(photos), 0.06, 0.8)[:, 1].max() > 120
    if cause != "occluder":
        photos[0] = (
            Photo(pixels, blot)
            if cause == "mask"
            else Photo(torch.cat([pixels, 255 * (~blot).byte()[..., None]], 2))
        )
    surface = baked(photos, field=Screened() if cause == "occluder" else None)
    assert colors(surface, 0.06, 0.8)[:, 1].max() < 70


@pytest.mark.parametrize(("name", "write"), [("a.glb", write_glb), ("my ball é.obj", write_obj)])
def test_a_reader_finds_the_texture_the_right_way_up(tmp_path, name, write):
    write(baked([]), TRANSFORM, tmp_path / name)
    (mesh,) = trimesh.load_scene(tmp_path / name).dump()
    heights = (TRANSFORM.to_normalised(np.array(mesh.triangles_center))[:, 2] - Ball.centre[2]) / Ball.radius
    image = getattr(mesh.visual.material, "image", None) or mesh.visual.material.baseColorTexture
    found = trimesh.visual.uv_to_color(mesh.visual.uv[mesh.faces].mean(1), image)[:, :3].astype(int)
    assert np.abs(found[(heights > 0.1) & (heights < 0.8)] - RED).max() < 40
    assert np.abs(found[(heights > -0.3) & (heights < -0.1)] - BLUE).max() < 40
