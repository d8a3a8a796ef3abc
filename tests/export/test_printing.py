"""Real sizes, flat bases and unseen sides, on a can that stands on a tilted desk."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from recon.data.splats import read_splats
from recon.errors import InputError
from recon.export.footing import Footing
from recon.export.fusion import Fusion
from recon.export.ground import Ground
from recon.export.placement import metres
from recon.export.turning import turned_camera
from recon.points import PointField
from recon.training.exporting import ExportOptions, export
from tests.export.helpers import TILT, TRANSFORM, UP, Ball, asset_of, blobs, ring

# In the input's units, which are a quarter of the normalised ones, the can is from -0.4 to 0.8 high.
ABOVE_THE_DESK = {".stl": [-0.7, -0.7, -0.3, 0.7, 0.7, 1.4], ".glb": [-0.7, -0.3, -0.7, 0.7, 1, 0.7]}


def desk(*more):
    side, turns = np.linspace(-0.7, 0.7, 48), np.linspace(0, 2 * np.pi, 50, endpoint=False)
    ground = [(x, y, -0.1) for x in side for y in side]
    outline = [(0.08, z) for z in np.linspace(-0.1, 0.2, 30)] + [(r, 0.2) for r in np.linspace(0, 0.07, 7)]
    can = [(r * np.cos(a), r * np.sin(a), z) for a in turns for r, z in outline]
    field = blobs((ground, 0.02, [0.0, 1.0, 0.0]), (can, 0.006, [1.0, 0.0, 0.0]), *more)
    field.gaussians.log_scales[: len(ground), 2] = -7
    cameras = [turned_camera(camera, TILT) for camera in ring(8, height=0.6, size=128)]
    guess = TILT @ Rotation.from_euler("x", 6, degrees=True).apply(UP)
    return asset_of(PointField(field.gaussians.transformed(TILT)), cameras, up=guess)


def written(path, asset=None, **options):
    export(asset or desk(), path, ExportOptions.of({"resolution": 32} | options), lambda: None)
    return path


def base_of(mesh):
    """The area that lies flat on the printer's bed."""
    return mesh.area_faces[(mesh.triangles[..., 2] < mesh.bounds[0, 2] + 1e-4).all(1)].sum()


def test_a_print_is_one_solid_of_its_height_on_a_flat_base(tmp_path, caplog):
    asset = desk(
        (trimesh.creation.icosphere(2, 0.03).vertices + np.array([0, 0, 0.28]), 0.006, [0.0, 0.0, 1.0])
    )
    with caplog.at_level("INFO", "recon"):
        mesh = trimesh.load(written(tmp_path / "a.stl", asset, height="22cm", crop=ABOVE_THE_DESK[".stl"]))
    assert mesh.is_volume and mesh.body_count == 1 and "loose parts" in caplog.text
    assert mesh.bounds[:, 2] == pytest.approx([0, 220], abs=1e-3)
    assert base_of(mesh) == pytest.approx(np.pi * (220 * 0.08 / 0.275) ** 2, rel=0.2)
    low, high = (trimesh.intersections.mesh_plane(mesh, UP, z * UP).reshape(-1, 3) for z in (40, 180))
    low, high = ((points.min(0) + points.max(0)) / 2 for points in (low, high))
    assert np.hypot(*(high - low)[:2]) < 140 * np.radians(2)  # half a voxel
    matrix, centre = map(json.loads, caplog.messages[-1].partition("input = ")[2].split(" @ exported + "))
    top = TRANSFORM.to_normalised(np.array(matrix) @ [0, 0, 220] + centre)
    assert top == pytest.approx(0.2 * TILT[:, 2], abs=0.015)


def test_a_glb_is_in_metres_with_y_up(tmp_path):
    path = written(tmp_path / "a.glb", height="8 in", crop=ABOVE_THE_DESK[".glb"], texture=False)
    low, high = trimesh.load_scene(path).bounds
    assert (low[1], high[1]) == pytest.approx((0, 0.2032), abs=1e-6) and low[::2] == pytest.approx(-high[::2])


def test_splats_get_the_height_too(tmp_path):
    path = written(tmp_path / "a.ply", height="3m", crop=[-0.7, -1, -0.7, 0.7, 0.38, 0.7])
    ups = -read_splats(path).points.positions[:, 1]
    assert (ups.min(), ups.max()) == pytest.approx((0.1, 3), abs=0.15)


def test_a_print_with_its_ground_stands_on_a_level_plinth_though_the_box_is_tilted(tmp_path):
    bounds = TRANSFORM.to_input(np.array([[-0.3] * 3, [0.3] * 3])).ravel().tolist()
    mesh = trimesh.load(written(tmp_path / "a.stl", upright=True, bounds=bounds))
    assert mesh.is_volume and mesh.body_count == 1 and base_of(mesh) > 2
    assert -0.6 < mesh.bounds[0, 2] < -0.42 and mesh.bounds[1, 2] == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(("ground", "base"), [(None, 0.02), (-0.05, -0.05), (-0.5, 0.02), (0.5, 0.02)])
def test_the_base_is_the_ground_only_for_what_stood_on_it(ground, base):
    footing = Footing.of(np.linspace(0, 1, 1000), ground and Ground(UP, ground))
    assert (footing.base, footing.foot) == pytest.approx((base, 0.02), abs=0.003)


def test_an_unseen_side_continues_the_seen_one_and_the_log_says_how_much(caplog):
    with caplog.at_level("INFO", "recon"):
        shape = Fusion(Ball(), ring(5, 0, 96, arc=40), 48, np.array([[-0.6] * 3, [0.6] * 3])).shape("all")
    radii = np.linalg.norm(shape.points - Ball.centre, axis=1) / Ball.radius
    assert radii.min() > 0.45 and radii.max() < 1.1  # neither a flat cut nor the wedge of its shadow
    assert 40 < int(re.match(r"(\d+)% of the mesh's area is guessed", caplog.messages[-1])[1]) < 70


def test_a_height_is_the_subjects_unless_a_box_is_given(tmp_path):
    asset = asset_of(Ball(), ring(2))
    for options, source, subject in [({}, asset, True), ({"crop": [0, 0, 0, 1, 1, 1]}, asset, False)]:
        request = ExportOptions.of({"height": "1m"} | options).request(source, tmp_path / "a.stl")
        assert request.upright and request.selection.subject == subject
    assert (
        not ExportOptions(height="1m")
        .request(replace(asset, cameras={}), tmp_path / "a.stl")
        .selection.subject
    )


def test_lengths_are_read_in_four_units():
    assert [*map(metres, ["220mm", "22 cm", ".22M", "10in"])] == pytest.approx([0.22, 0.22, 0.22, 0.254])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"height": text}, "such as 22cm") for text in ("22", "0cm", "-3cm", "2ft", "nan m", "")),
        ({"height": "1m", "normalised": True}, "both set the size"),
        ({"crop": [0, 0, 0, 1, -1, 1]}, "--crop takes the least"),
        ({"crop": [0, 0, 0, 1, 1, 1], "bounds": [0, 0, 0, 1, 1, 1]}, "Leave one out"),
    ],
)
def test_a_wrong_size_or_crop_is_a_message(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path / "a.stl", asset_of(Ball(), ring(2)), **options)
