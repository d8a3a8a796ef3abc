from dataclasses import replace

import numpy as np
import pytest
import trimesh

from recon.data import Lens, Similarity
from recon.errors import InputError
from recon.export.fusion import Fusion
from recon.export.paths import surrounding
from recon.export.pictures import fitted
from recon.export.surfaces import write_glb, write_ply
from tests.export.helpers import UP, Ball, random_splats, ring

CAMERAS = [fitted(camera, 96) for camera in surrounding(UP, 24)]
VOXEL = 2.16 * Ball.radius / 32


@pytest.fixture(scope="module")
def fusion():
    return Fusion(Ball(), CAMERAS, 32)


def misfit(surface):
    return np.abs(np.linalg.norm(surface.points - Ball.centre, axis=1) - Ball.radius)


@pytest.mark.parametrize("kind", ["mesh", "point_cloud"])
def test_a_sphere_keeps_its_shape_normals_and_colours(fusion, kind):
    surface = getattr(fusion, kind)()
    outwards = (surface.points - Ball.centre) / Ball.radius
    assert len(outwards) > 2000 and misfit(surface).max() < 0.5 * VOXEL
    assert (surface.normals * outwards).sum(1).min() > 0.9
    assert np.abs(surface.colors[outwards[:, 2] > 0.3] - [0.8, 0.2, 0.2]).max() < 0.03
    assert np.abs(surface.colors[outwards[:, 2] < -0.3] - [0.2, 0.2, 0.8]).max() < 0.03


@pytest.mark.parametrize("centre", [(3, -2, 5), (500_000, 5_400_000, 300)])
@pytest.mark.parametrize(("name", "write"), [("a.ply", write_ply), ("a.glb", write_glb)])
def test_an_independent_reader_finds_a_closed_mesh_in_the_inputs_frame(fusion, tmp_path, name, write, centre):
    surface, transform = fusion.mesh(), Similarity(np.array(centre), 0.5)
    write(surface, transform, tmp_path / name)
    mesh = trimesh.load_scene(tmp_path / name, process=False).to_mesh()
    np.testing.assert_allclose(mesh.vertices - centre, 2 * surface.points, atol=1e-5)
    mesh.apply_translation(-transform.centre)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 0.5**3, rel=0.06)  # and so its faces point outwards


def test_colours_are_srgb_in_a_ply_and_linear_in_a_glb(fusion, tmp_path):
    top = (mesh := fusion.mesh()).points[:, 2].argmax()
    write_ply(mesh, Similarity(), tmp_path / "a.ply")
    write_glb(mesh, Similarity(), tmp_path / "a.glb")
    ply, (glb,) = (
        trimesh.load(tmp_path / "a.ply", process=False),
        trimesh.load(tmp_path / "a.glb").geometry.values(),
    )
    np.testing.assert_allclose(ply.visual.vertex_colors[top, :3], [204, 51, 51], atol=2)
    np.testing.assert_allclose(glb.visual.vertex_attributes["color"][top], [0.604, 0.033, 0.033], atol=0.01)


def test_what_no_camera_saw_stays_open():
    mesh = Fusion(Ball(), ring(8, height=2, size=96), 32).mesh()
    assert misfit(mesh).max() < 1.5 * VOXEL  # no inner wall
    assert mesh.points[:, 2].min() > Ball.centre[2] - 0.6 * Ball.radius


def test_a_distant_background_is_left_out_and_bounds_crop():
    assert misfit(Fusion(Ball(dome=30), CAMERAS, 32).mesh()).max() < VOXEL
    half = Fusion(Ball(), CAMERAS, 32, np.array([[-0.3, -0.3, 0.1], [0.3, 0.3, 0.3]])).mesh()
    assert half.points[:, 2].min() == pytest.approx(0.1, abs=1e-6)


def test_cameras_with_a_lens_give_the_same_sphere():
    cameras = [replace(camera, lens=Lens("opencv", (-0.4, 0.1))) for camera in CAMERAS]
    assert misfit(Fusion(Ball(), cameras, 32).point_cloud()).max() < 0.5 * VOXEL


@pytest.mark.parametrize("kind", ["mesh", "point_cloud"])
@pytest.mark.parametrize(
    ("field", "bounds"), [(random_splats(0), None), (Ball(), np.array([[5.0] * 3, [6.0] * 3]))]
)
def test_no_surface_is_a_message(field, bounds, kind):
    with pytest.raises(InputError, match="No surface"):
        getattr(Fusion(field, CAMERAS[:3], 16, bounds), kind)()
