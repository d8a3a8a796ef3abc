"""Writing and reading in pieces, streamed SOG, and glTF."""

import json
import struct
import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from recon import InputError, load_splats, save_splats
from recon.data import Camera, limits, pieces
from recon.data.splats import read_splats
from recon.export import streamed_sog, weighing
from recon.export.importance import Importance
from recon.export.merging import merged
from recon.export.splat_writer import SplatWriter
from recon.points import Gaussians, PointField
from recon.training.exporting import ExportOptions, export
from tests.export.helpers import UP, asset_of, blobs, likeness, random_splats, read_field, ring, tool

FIELD, INDEX = random_splats(600), "lod-meta.json"
NAMES = ["a.ply", "a.spz", "a.splat", "a.sog", "a.glb"]
PREFIX = "KHR_gaussian_splatting:"


def written(path, field=FIELD, **options):
    return export(
        asset_of(field, ring(3)), path, ExportOptions.of({"kind": "splats"} | options), lambda: None
    )[0]


@pytest.mark.parametrize("name", NAMES)
def test_the_size_of_a_piece_changes_nothing(tmp_path, monkeypatch, name):
    whole = read_field(written(tmp_path / "whole" / name)[0])
    monkeypatch.setattr(pieces, "PIECE", 77)
    assert likeness(whole, read_field(tmp_path / "whole" / name)) == 100
    divided = read_field(written(tmp_path / name)[0])
    assert likeness(whole, divided) > (55 if name == "a.sog" else 99)  # its palette adds in another order


def test_pieces_that_are_not_finite_are_skipped_with_one_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pieces, "PIECE", 77)
    field = random_splats(200)
    field.gaussians.sh_dc[[3, 150]] = torch.nan
    SplatWriter(asset_of(field), tmp_path / "a.ply").write()
    assert torch.equal(
        load_splats(tmp_path / "a.ply").sh_rest, field.gaussians.sh_rest[np.r_[:3, 4:150, 151:200]]
    )
    assert [record.message[:17] for record in caplog.records] == ["Skipping 2 of 200"]


@pytest.mark.parametrize("name", NAMES)
def test_writing_and_reading_need_few_bytes_a_gaussian(tmp_path, monkeypatch, name):
    """tracemalloc sees NumPy's memory and Python's, and not torch's."""
    monkeypatch.setattr(pieces, "PIECE", 512)
    monkeypatch.setattr(limits, "SPLAT_BYTES", 0)  # so much is asked for, and never touched
    writer = SplatWriter(asset_of(random_splats(20_000), ring(1, size=16)), tmp_path / name)
    save_splats(FIELD.gaussians[:9], tmp_path / name)  # for its imports
    tracemalloc.start()
    try:
        writer.write()
        read_splats(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20_000 * (250 if name == "a.sog" else 150)
    finally:
        tracemalloc.stop()


def test_regions_that_hide_nothing_of_each_other_weigh_as_in_the_whole(monkeypatch):
    monkeypatch.setattr(weighing, "MOST_AT_ONCE", 0)
    monkeypatch.setattr(weighing, "REGION_GAUSSIANS", 50)
    near = random_splats(50).gaussians
    field = PointField(Gaussians.cat(replace(near, means=near.means + shift) for shift in (0.5, -9, -3)))
    cameras = [Camera.look_at([x, x, x + 1], [x, x, x], [0, 1, 0], 32, 32, 30) for x in (0.5, -3, -3.1)]
    whole, divided = (
        weigh(field, cameras, (0, 0, 0)) for weigh in (Importance.of, weighing.weighed_by_region)
    )
    assert whole.weights[:50].any() and whole.weights[100:].any()
    torch.testing.assert_close(vars(divided), vars(whole))


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(streamed_sog, "REGION_GAUSSIANS", 100)
    monkeypatch.setattr(streamed_sog, "FILE_GAUSSIANS", 200)


def leaves(node):
    if "lods" in node:
        assert "children" not in node
        return [node]
    first, second = (child["bound"] for child in node["children"])
    assert node["bound"] == {
        "min": np.minimum(first["min"], second["min"]).tolist(),
        "max": np.maximum(first["max"], second["max"]).tolist(),
    }
    return [leaf for child in node["children"] for leaf in leaves(child)]


def test_a_streamed_sog_has_each_region_at_each_level(tmp_path, small_files):
    sky = blobs(([[0, 0, 30]], 2.0, [0.2, 0.4, 0.9])).gaussians
    field = PointField(Gaussians.cat([FIELD.gaussians, sky]), antialiased=True)
    files = written(tmp_path / INDEX, field)
    assert set(files) == {path for path in tmp_path.rglob("*") if path.is_file()}
    index = json.loads(files[0].read_text())
    assert (index["version"], index["lodLevels"], index["model"]) == (1, 3, "antialiased")
    assert index["counts"] == pytest.approx([600, 300, 150], rel=0.07) and index["count"] == sum(
        index["counts"]
    )
    assert len(load_splats(tmp_path / index["environment"])) == 1
    chunks = [load_splats(tmp_path / name) for name in index["filenames"]]
    assert len(chunks) > 3
    filled, levels = [0] * len(chunks), [[], [], []]
    for leaf in leaves(index["tree"]):
        for level, run in leaf["lods"].items():
            assert run["offset"] == filled[run["file"]]
            filled[run["file"]] += run["count"]
            levels[int(level)].append(part := chunks[run["file"]][run["offset"] : filled[run["file"]]])
            assert (leaf["bound"]["min"] < part.means.numpy()).all()
            assert (part.means.numpy() < leaf["bound"]["max"]).all()
    assert filled == list(map(len, chunks))
    assert [sum(map(len, parts)) for parts in levels] == index["counts"]
    back = read_field(tmp_path)
    assert back.primitives == 601 and back.antialiased and likeness(field, back) > 38


def test_splat_transform_reads_a_chunk_as_we_do(tmp_path):
    written(tmp_path / INDEX)
    chunk, theirs = tmp_path / "1_0/meta.json", tmp_path / "b.ply"
    subprocess.run([tool("splat-transform"), "--quiet", chunk, theirs], check=True, timeout=60)
    assert likeness(read_field(chunk), read_field(theirs)) > 60


def test_a_streamed_sog_replaces_only_an_earlier_one_and_only_if_asked(tmp_path, small_files):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        written(tmp_path / INDEX)
    written(tmp_path / INDEX, overwrite=True)
    files = written(tmp_path / INDEX, random_splats(1), overwrite=True)
    assert set(tmp_path.rglob("*")) == {*files, *(file.parent for file in files[1:]), tmp_path / "notes.txt"}


@pytest.mark.parametrize(
    ("name", "options", "cure"), [("a.json", {}, "a.lod-meta.json"), (INDEX, {"max_mb": 1}, "--max-mb")]
)
def test_what_a_streamed_sog_cannot_be(tmp_path, name, options, cure):
    with pytest.raises(InputError, match=cure):
        written(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda index: index.update(version=2), "version"),
        (lambda index: index.update(filenames=[]), "does not list"),
        (lambda index: index.update(filenames=["../meta.json"]), "not in its folder"),
        (lambda index: index.update(filenames=["gone/meta.json"]), "does not exist"),
        (lambda index: index["tree"]["lods"]["0"].update(count=5), "does not hold"),
    ],
)
def test_a_damaged_index(tmp_path, change, cause):
    save_splats(FIELD.gaussians[:20], path := tmp_path / INDEX)
    change(index := json.loads(path.read_text()))
    path.write_text(json.dumps(index))
    with pytest.raises(InputError, match=cause):
        load_splats(path)


def test_a_merged_floor_stays_solid_and_keeps_its_colours():
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 60)] * 2, [0]), -1).reshape(-1, 3)
    west = grid[:, 0] < 0
    floor = blobs((grid[west], 0.012, [0.9, 0.1, 0.1]), (grid[~west], 0.012, [0.1, 0.1, 0.9])).gaussians
    floor.log_scales[:, 2] -= 3
    floor.opacity_logits.add_(torch.rand(3600, 1, generator=torch.Generator()))
    part = floor, Importance.without_views(floor)
    for most in (1800, 900, 450):
        part = merged(*part, most)
        assert 0.8 * most < len(part[0]) <= most
    seen = PointField(part[0]).render(Camera.look_at([0, 0, 1], [0, 0, 0], [0, 1, 0], 64, 64, 40), (0, 0, 0))
    assert seen.alpha.mean() > 0.95 and part[0].means[:, 2].abs().max() < 1e-6
    assert seen.color[:, :20, 0].mean() > 0.8 and seen.color[:, -20:, 2].mean() > 0.8


def glb_parts(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<I", data, 12)
    assert struct.unpack_from("<4sII", data) == (b"glTF", 2, len(data)) and length % 4 == 0
    return json.loads(data[20 : 20 + length]), data[28 + length :]


def write_glb(path, document, body):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(body), b"BIN\0") + body
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)


def test_a_glb_holds_the_scene_turned_half_way_about_z(tmp_path):
    save_splats(replace(FIELD.gaussians, up=(0.6, 0, 0.8)), path := tmp_path / "a.glb")
    document, body = glb_parts(path)
    (primitive,) = document["meshes"][0]["primitives"]
    assert primitive["mode"] == 0 and document["nodes"] == [{"mesh": 0}]

    def values(name):
        view = document["bufferViews"][document["accessors"][primitive["attributes"][name]]["bufferView"]]
        return np.frombuffer(body, "<f4", view["byteLength"] // 4, view["byteOffset"]).reshape(600, -1)

    turned, positions = FIELD.gaussians.transformed(np.diag([-1, -1, 1])), values("POSITION")
    np.testing.assert_array_equal(positions, turned.means)
    bounds = [document["accessors"][primitive["attributes"]["POSITION"]][end] for end in ("min", "max")]
    assert bounds == [positions.min(0).tolist(), positions.max(0).tolist()]
    np.testing.assert_allclose(values(PREFIX + "SCALE"), turned.log_scales.exp(), rtol=1e-5)
    np.testing.assert_allclose(values(PREFIX + "OPACITY"), turned.opacity_logits.sigmoid(), rtol=1e-5)
    np.testing.assert_allclose(values(PREFIX + "SH_DEGREE_2_COEF_1"), turned.sh_rest[..., 4], atol=1e-5)
    ours, right = map(
        Rotation.from_quat, (values(PREFIX + "ROTATION"), turned.quaternions.roll(-1, 1).numpy())
    )
    half_turn = Rotation.from_euler("z", np.pi)  # about a Gaussian's own axis, which does not change it
    assert (ours * half_turn * right.inv()).magnitude().max() < 1e-3
    back = load_splats(path)
    assert back.up == pytest.approx((0.6, 0, 0.8)) and likeness(FIELD, PointField(back)) > 80


def test_the_glb_of_splat_transform_is_read(tmp_path):
    ours, theirs = written(tmp_path / "a.ply")[0], tmp_path / "b.glb"
    subprocess.run([tool("splat-transform"), "--quiet", ours, theirs], check=True, timeout=60)
    assert likeness(FIELD, read_field(theirs)) > 70


def test_a_glb_is_converted_for_viewers_that_do_not_antialias(tmp_path):
    field = replace(FIELD, antialiased=True)
    assert not read_splats(written(tmp_path / "a.glb", field)[0]).antialiased
    assert read_splats(written(tmp_path / "b.glb", field, antialiased=True)[0]).antialiased


def test_interleaved_and_quantised_attributes_under_shifted_nodes(tmp_path):
    kinds = [
        ("POSITION", "<f4", 3),
        ("ROTATION", "i1", 4),
        ("SCALE", "<f4", 3),
        ("SH_DEGREE_0_COEF_0", "<f4", 3),
    ]
    rows = np.zeros(2, [*kinds, ("OPACITY", "<u2", 2)])
    rows["POSITION"][1], rows["ROTATION"], rows["SCALE"], rows["OPACITY"] = (
        (1, 2, 3),
        (0, 0, 0, 127),
        2,
        13107,
    )
    accessors = [
        {"bufferView": 0, "byteOffset": rows.dtype.fields[name][1], "count": 2, "componentType": code}
        | {"type": shape, "normalized": code != 5126}
        for name, code, shape in zip(
            rows.dtype.names,
            (5126, 5120, 5126, 5126, 5123),
            ("VEC3", "VEC4", "VEC3", "VEC3", "SCALAR"),
            strict=True,
        )
    ]
    save_splats(FIELD.gaussians[:1], path := tmp_path / "a.glb")
    document = glb_parts(path)[0] | {"accessors": accessors}
    document["bufferViews"] = [{"buffer": 0, "byteLength": rows.nbytes, "byteStride": rows.itemsize}]
    document["nodes"] = [{"translation": [10, 0, 0], "children": [1]}, {"mesh": 0, "translation": [0, 0, 5]}]
    attributes = {PREFIX * bool(number) + name: number for number, name in enumerate(rows.dtype.names)}
    document["meshes"][0]["primitives"][0]["attributes"] = attributes
    write_glb(path, document, rows.tobytes())
    found = load_splats(path)
    assert found.means.tolist() == [[-10, 0, 5], [-11, -2, 8]] and found.quaternions[1].tolist() == [
        1,
        0,
        0,
        0,
    ]
    assert found.opacity_logits.sigmoid()[:, 0].tolist() == pytest.approx([0.2, 0.2])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda gltf: gltf["meshes"][0]["primitives"][0].pop("extensions"), "holds no Gaussians"),
        (lambda gltf: gltf["meshes"][0]["primitives"][0]["attributes"].pop(PREFIX + "SCALE"), "lack.*SCALE"),
        (lambda gltf: gltf["nodes"][0].update(rotation=[1, 0, 0, 0]), "turns or scales"),
        (lambda gltf: gltf["nodes"][0].update(children=[0]), "two parents"),
        (lambda gltf: gltf["nodes"][0].update(mesh=3), "no mesh 3"),
        (lambda gltf: gltf["accessors"][0].update(count=10**9), "past the limit"),
        (lambda gltf: gltf["accessors"][2].update(type="VEC3"), "ROTATION has a type"),
        (lambda gltf: gltf["bufferViews"][3].update(byteOffset=10**6), "SCALE ends before"),
    ],
)
def test_a_glb_that_cannot_be_read(tmp_path, change, cause):
    save_splats(replace(FIELD.gaussians[:20], up=tuple(UP)), path := tmp_path / "a.glb")
    document, body = glb_parts(path)
    change(document)
    write_glb(path, document, body)
    with pytest.raises(InputError, match=cause):
        load_splats(path)
