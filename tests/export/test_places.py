"""A scene's place on Earth, in its exports and in an orthophoto."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from recon.cli import main
from recon.data import Camera, Similarity
from recon.data.place import read_place
from recon.data.splats import read_splats
from recon.export import orthophoto
from recon.export.surfaces import ColoredMesh, write_glb, write_obj, write_ply
from recon.training.exporting import ExportOptions, export
from tests.export.helpers import asset_of, blobs, random_splats, ring

SYDNEY = Similarity(np.array([30.0, -20.0, -50.0]), 0.02, (-33.8688, 151.2093, 70.0))
MARKS = np.array([[0.3, 0.2, 0.15], [-0.25, -0.3, 0.02]])  # a red one on a tower, and a blue one


def written(asset, path, **options):
    export(asset, path, ExportOptions.of({"kind": "splats"} | options), lambda: None)
    return path


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("name", ["a.ply", "a.sog", "a.glb", "lod-meta.json"])
def test_a_splat_file_says_where_it_lies(tmp_path, name, upright):
    field = random_splats(20)
    file = read_splats(written(asset_of(field, ring(2), transform=SYDNEY), tmp_path / name, upright=upright))
    assert (file.place.latitude, file.place.longitude, file.place.altitude) == SYDNEY.origin
    matrix = np.array(file.place.enu_from_file)
    enu = file.points.positions.numpy() @ matrix[:, :3].T + matrix[:, 3]
    np.testing.assert_allclose(
        np.sort(enu, 0), np.sort(SYDNEY.to_input(field.positions().numpy()), 0), atol=0.01
    )


@pytest.mark.parametrize(("name", "options"), [("a.ply", {"normalised": True}), ("a.html", {})])
def test_a_normalised_file_and_a_page_do_not(tmp_path, name, options):
    asset = asset_of(random_splats(20), ring(2), transform=SYDNEY)
    assert b"latitude" not in written(asset, tmp_path / name, **options).read_bytes()


@pytest.mark.parametrize(
    ("name", "write"), [("a.ply", write_ply), ("a.glb", write_glb), ("a.obj", write_obj)]
)
def test_a_mesh_says_where_it_lies(tmp_path, name, write):
    write(ColoredMesh(np.eye(3), np.eye(3), np.eye(3), np.array([[0, 1, 2]])), SYDNEY, tmp_path / name)
    text = (tmp_path / name).read_bytes().partition(b"georeference")[2].decode(errors="ignore")
    assert read_place(json.JSONDecoder().raw_decode(text, text.index("{"))[0]).longitude == 151.2093


def town():
    """Grey ground with two marks, under a sky and under cameras that look down."""
    ground = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 70)] * 2, [0]), -1).reshape(-1, 3)
    field = blobs(
        (ground, 0.011, [0.5] * 3),
        (MARKS[:1], 0.012, [1.0, 0, 0]),
        (MARKS[1:], 0.012, [0, 0, 1.0]),
        ([[0, 0, 20]], 3, [0, 1.0, 0]),
    )
    spots = [(x, y) for x in (-0.2, 0.2) for y in (-0.2, 0.2)]
    return asset_of(
        field, [Camera.look_at([*xy, 1], [*xy, 0], [0, 1, 0], 150, 150, 70) for xy in spots], transform=SYDNEY
    )


def assert_marks_are_in_place(path):
    pyproj = pytest.importorskip("pyproj")
    pixel, _, _, down, west, north = map(float, path.with_suffix(".tfw").read_text().split())
    with tifffile.TiffFile(path) as file:
        image, keys = file.asarray().astype(int), file.geotiff_metadata
    assert keys["ProjectedCSTypeGeoKey"] == 32756 and keys["ModelPixelScale"][:2] == pytest.approx(
        [pixel, -down]
    )
    assert keys["ModelTiepoint"][3:5] == pytest.approx([west - pixel / 2, north + pixel / 2], abs=1e-6)
    assert image[len(image) // 2, image.shape[1] // 2].tolist() == pytest.approx([128, 128, 128, 255], abs=2)
    for (east, ahead, _), channel in zip(SYDNEY.to_input(MARKS), (0, 2), strict=True):
        bearing, distance = np.degrees(np.arctan2(east, ahead)), np.hypot(east, ahead)
        longitude, latitude, _ = pyproj.Geod(ellps="WGS84").fwd(151.2093, -33.8688, bearing, distance)
        rows, columns = (image[..., channel] - image[..., 1] > 100).nonzero()
        right = pyproj.Transformer.from_crs(4326, 32756).transform(latitude, longitude)
        assert [west + pixel * columns.mean(), north + down * rows.mean()] == pytest.approx(right, abs=0.15)


def test_an_orthophoto_puts_things_where_they_are_whatever_their_height(tmp_path, monkeypatch):
    pytest.importorskip("pyproj")
    monkeypatch.setattr(orthophoto, "TILE", 64)
    sheet = orthophoto.write_orthophoto(town(), tmp_path / "a.tif")
    assert sheet.pixel == pytest.approx(50 / 107, rel=0.05) and 45 < sheet.width * sheet.pixel < 60
    assert_marks_are_in_place(tmp_path / "a.tif")


def test_the_command_maps_a_turned_splat_file_and_refuses_mistakes(tmp_path, capsys):
    pytest.importorskip("pyproj")
    placed = written(town(), tmp_path / "a.ply", upright=True)
    plain, output = written(replace(town(), transform=Similarity()), tmp_path / "b.ply"), tmp_path / "a.tif"

    def render(source, *options):
        return main(["render", *map(str, [source, "-o", output, *options])])

    for source, options, cause in [
        (plain, ["--orthophoto"], "no place on Earth"),
        (placed, ["--pixel-size", 1], "Add --orthophoto"),
        (placed, ["--orthophoto", "--frames", 3], "--frames"),
        (placed, ["--orthophoto", "-o", tmp_path / "a.png"], ".tif"),
        (placed, ["--orthophoto", "--pixel-size", 1e-5], "Raise --pixel-size"),
    ]:
        assert render(source, *options) == 2 and cause in capsys.readouterr().err
    assert not render(placed, "--orthophoto", "--pixel-size", 0.25)
    assert_marks_are_in_place(output)
    assert render(placed, "--orthophoto") == 2 and "--overwrite" in capsys.readouterr().err
