from dataclasses import replace

import numpy as np
import pytest
import trimesh

from recon.data import Lens, Similarity
from recon.data.camera import fitted
from recon.errors import InputError
from recon.export.fusion import Fusion
from recon.export.meshing import Mesh, simplified, simplified_solid, unpinched
from recon.export.paths import surrounding
from recon.export.sparse_grid import SparseGrid
from recon.export.surfaces import write_glb, write_ply
from tests.export.helpers import UP, Ball, random_splats, ring

CAMERAS = [fitted(camera, 96) for camera in surrounding(UP, 24)]
VOXEL = 2.16 * Ball.radius / 32


@pytest.fixture(scope="module")
def fusion():
    return Fusion(Ball(), CAMERAS, 32)


def mesh_of(fusion):
    return fusion.colored(fusion.shape())


def misfit(surface):
    return np.abs(np.linalg.norm(surface.points - Ball.centre, axis=1) - Ball.radius)


@pytest.mark.parametrize("kind", ["mesh", "point_cloud"])
def test_a_sphere_keeps_its_shape_normals_and_colours(fusion, kind):
    surface = mesh_of(fusion) if kind == "mesh" else fusion.point_cloud()
    outwards = (surface.points - Ball.centre) / Ball.radius
    assert len(outwards) > 2000 and misfit(surface).max() < 0.5 * VOXEL
    assert (surface.normals * outwards).sum(1).min() > 0.9
    assert np.abs(surface.colors[outwards[:, 2] > 0.3] - [0.8, 0.2, 0.2]).max() < 0.03
    assert np.abs(surface.colors[outwards[:, 2] < -0.3] - [0.2, 0.2, 0.8]).max() < 0.03


@pytest.mark.parametrize("centre", [(3, -2, 5), (500_000, 5_400_000, 300)])
@pytest.mark.parametrize(("name", "write"), [("a.ply", write_ply), ("a.glb", write_glb)])
def test_an_independent_reader_finds_a_closed_mesh_in_the_inputs_frame(fusion, tmp_path, name, write, centre):
    surface, transform = mesh_of(fusion), Similarity(np.array(centre), 0.5)
    write(surface, transform, tmp_path / name)
    mesh = trimesh.load_scene(tmp_path / name, process=False).to_mesh()
    np.testing.assert_allclose(mesh.vertices - centre, 2 * surface.points, atol=1e-5)
    mesh.apply_translation(-transform.centre)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 0.5**3, rel=0.06)  # and so its faces point outwards


def test_colours_are_srgb_in_a_ply_and_linear_in_a_glb(fusion, tmp_path):
    top = (mesh := mesh_of(fusion)).points[:, 2].argmax()
    write_ply(mesh, Similarity(), tmp_path / "a.ply")
    write_glb(mesh, Similarity(), tmp_path / "a.glb")
    ply, (glb,) = (
        trimesh.load(tmp_path / "a.ply", process=False),
        trimesh.load(tmp_path / "a.glb").geometry.values(),
    )
    np.testing.assert_allclose(ply.visual.vertex_colors[top, :3], [204, 51, 51], atol=2)
    np.testing.assert_allclose(glb.visual.vertex_attributes["color"][top], [0.604, 0.033, 0.033], atol=0.01)


def test_what_no_camera_saw_stays_open():
    mesh = mesh_of(Fusion(Ball(), ring(8, height=2, size=96), 32))
    assert misfit(mesh).max() < 1.5 * VOXEL  # no inner wall
    assert mesh.points[:, 2].min() > Ball.centre[2] - 0.6 * Ball.radius


def test_a_distant_background_is_left_out_and_bounds_crop():
    assert misfit(mesh_of(Fusion(Ball(dome=30), CAMERAS, 32))).max() < VOXEL
    half = mesh_of(Fusion(Ball(), CAMERAS, 32, np.array([[-0.3, -0.3, 0.1], [0.3, 0.3, 0.3]])))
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


def test_a_grid_far_too_large_to_be_dense_holds_its_values():
    place = np.array([70_000, 3, 99_998])
    grid = SparseGrid(np.full(3, 100_000), [place[None] + 0.3, np.full((1, 3), -9.0)])
    grid.values[:] = (grid.voxels() - place) @ [100, 10, 1]
    assert grid.values.size <= 8 * 64
    np.testing.assert_array_equal(
        grid.at(place + np.array([[-1, 1, 1], [0, 0, 2], [0, 50, 0]])), [-89, np.nan, np.nan]
    )
    block = grid.block(np.array([69_996, 0, 99_996]), 9)
    assert block[4, 3, 2] == 0 and block[2, 4, 3] == -189 and np.isnan(block[8]).all()


def test_a_mesh_is_simplified_to_a_count_and_keeps_its_shape(fusion):
    mesh = simplified(fusion.shape(), 500)
    assert 450 < len(mesh.faces) <= 500 and misfit(mesh).max() < 0.5 * VOXEL


@pytest.mark.parametrize("most_faces", [10**6, 400])
def test_a_closed_mesh_is_watertight_where_no_camera_looked_and_where_it_is_cut(most_faces):
    upper_half = np.array([[-0.3, -0.3, Ball.centre[2]], [0.32, 0.3, 0.3]])
    shape = simplified_solid(
        Fusion(Ball(), ring(8, height=2, size=96), 40, upper_half).shape("all"), most_faces
    )
    mesh = trimesh.Trimesh(shape.points, shape.faces)
    assert len(mesh.faces) <= most_faces and mesh.is_volume and mesh.body_count == 1
    assert mesh.volume == pytest.approx(2 / 3 * np.pi * Ball.radius**3, rel=0.12)


def test_solids_that_meet_along_an_edge_stay_solid_when_their_points_are_joined():
    box = trimesh.creation.box()
    both = Mesh(
        np.vstack([box.vertices, box.vertices + np.array([1, 1, 0])]), np.vstack([box.faces, box.faces + 8])
    )
    pinched, parted = (trimesh.Trimesh(mesh.points, mesh.faces) for mesh in (both, unpinched(both)))
    assert not pinched.is_volume and parted.is_volume and parted.volume == pytest.approx(2, rel=0.05)


def test_a_hole_that_cameras_would_look_through_is_filled():
    class Patchy(Ball):
        def render_surface(self, camera):
            surface, (origins, directions) = super().render_surface(camera), camera.rays()
            height = (origins + surface.depth[..., None] * directions)[..., 2] - self.centre[2]
            on_top = (surface.depth > 0) & (height > 0.95 * self.radius)
            return replace(surface, depth=surface.depth + on_top * 0.12)

    def top_area(mesh):
        centres = mesh.points[mesh.faces].mean(1) - Ball.centre
        return mesh.face_normals()[(np.hypot(*centres.T[:2]) < 0.05) & (centres[:, 2] > 0), 2].sum()

    fusion = Fusion(Patchy(), ring(12, height=1, size=96), 48)
    assert top_area(fusion.shape()) < 0.7 * np.pi * 0.05**2 < top_area(fusion.shape("holes"))
    assert fusion.shape("holes").points[:, 2].min() > Ball.centre[2] - 0.95 * Ball.radius
