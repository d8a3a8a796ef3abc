"""Meshes, and the scores of depth and shape, as a user asks for them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from recon import load_run
from recon.training import geometry_scores


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(geometry_scores, "QUERIES", 5000)
    monkeypatch.setattr(geometry_scores, "SAMPLES", 20_000)


def scores():
    return json.loads(Path("s.json").read_text())


def test_depth_and_shape_are_scored_in_the_inputs_units(recon_command, small_runs, small_capture):
    run, reference = load_run(small_runs("voxel")), small_capture / "reference.ply"
    printed = recon_command(
        "eval", run.folder, "--reference", reference, "--resolution", 32, "--json", "s.json", "-o", "out"
    )
    (report,) = scores()
    surface = run.field.render_surface(run.test_cameras["test_000"])
    depth, truth = (
        surface.depth.numpy() / run.transform.scale,
        np.asarray(Image.open(small_capture / "depth/test_000.png")) / 1000,
    )
    errors = np.abs(depth - truth)[(truth > 0) & (depth > 0)]
    assert report["views"][0]["depth_median"] == pytest.approx(np.median(errors), rel=0.02)
    assert f"{report['depth_off']:.2%}" in printed and f"Chamfer distance {report['chamfer']:.3g}" in printed
    pixel = 2 * 4 * np.tan(np.radians(18)) / 40
    assert report["threshold"] == pytest.approx(pixel, rel=0.01)
    assert 0.1 * pixel < report["chamfer"] < 2 * pixel and report["f_score"] > 0.4


def test_depth_is_scored_alike_when_the_scene_is_normalised_otherwise(
    recon_command, small_runs, small_capture
):
    other = Path(shutil.copytree(small_capture, "other"))
    document = json.loads((other / "transforms_train.json").read_text())
    for frame in document["frames"]:
        frame["transform_matrix"] = (
            np.array(frame["transform_matrix"]) @ trimesh.transformations.translation_matrix([0, 0, 4])
        ).tolist()
    (other / "transforms_train.json").write_text(json.dumps(document))
    medians = []
    for scene in small_capture, other:
        recon_command("eval", small_runs("points"), "--scene", scene, "--json", "s.json", "-o", "out")
        medians.append(scores()[0]["depth_median"])
    assert medians[0] == pytest.approx(medians[1], rel=1e-3)
    assert "depth" not in recon_command("eval", small_runs("points"), "--split", "train", "-o", "out")


def test_a_reference_in_other_coordinates_is_named(recon_command, small_runs):
    trimesh.PointCloud(100 + np.eye(3)).export("far.ply")
    assert "coordinates and units" in recon_command(
        "eval", small_runs("points"), "--reference", "far.ply", "-o", "out", status=2
    )


def test_lpips_without_its_extra_names_the_install_command(recon_command, small_runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "'.[lpips]'" in recon_command("eval", small_runs("points"), "--lpips", status=2)


def test_a_textured_obj_has_its_face_count_and_spares_a_file_in_its_way(recon_command, small_runs):
    command = ["export", small_runs("points"), "--resolution", 32, "--faces", 800, "-o", "a.obj"]
    Path("a_texture.png").write_text("mine")
    assert "a_texture.png already exists" in recon_command(*command, status=2)
    printed = recon_command(*command, "--overwrite")
    mesh = trimesh.load("a.obj")
    assert 700 < len(mesh.faces) <= 800 and np.asarray(mesh.visual.material.image).std() > 20
    assert "train.geometry=true" in printed and "from renders" not in printed
    assert "from renders" in recon_command(*command, "--overwrite", "--scene", "gone")


def test_an_stl_is_a_solid(recon_command, small_runs):
    recon_command("export", small_runs("voxel"), "--resolution", 32, "--faces", 2000, "-o", "a.stl")
    mesh = trimesh.load("a.stl")
    assert mesh.is_volume and len(mesh.faces) <= 2000 and 0.5 < mesh.volume < 4
