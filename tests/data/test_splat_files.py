"""The readers of SPZ, SOG, compressed PLY and .splat."""

import gzip
import io
import json
import os
import random
import shutil
import struct
import subprocess
import zipfile
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import zstandard
from PIL import Image
from scipy.spatial.transform import Rotation

from recon.data import Similarity, limits
from recon.data.splats import is_splat_file, read_splats
from recon.errors import InputError
from recon.export.splat_writer import SplatWriter
from recon.export.splats import SplatArrays, write_spz
from recon.points import PointField
from tests.export.helpers import TRANSFORM, UP, asset_of, likeness, random_splats, read_field, ring, tool

FIELD = random_splats(300)  # more than one chunk of a compressed PLY


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    for suffix in (".ply", ".spz", ".sog", ".splat"):
        SplatWriter(asset_of(FIELD, ring(3)), folder / f"a{suffix}").write()
    return folder


def convert(source, target, *options):
    subprocess.run([tool("splat-transform"), "--quiet", *options, source, target], check=True, timeout=120)
    return target


@pytest.fixture(scope="module")
def theirs(ours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    for name in ("a.spz", "a.compressed.ply", "a.sog"):
        convert(ours / "a.ply", folder / name, "--gpu", "cpu", "--iterations", "1")
    return folder


def assert_read_alike(path, tmp_path):
    """recon and splat-transform get the same Gaussians out of the file."""
    field, other = read_field(path), read_field(convert(path, tmp_path / "converted.ply"))
    assert field.primitives == other.primitives == FIELD.primitives and likeness(field, other) > 60
    return field


@pytest.mark.parametrize(("suffix", "decibels"), [(".ply", 70), (".spz", 40), (".sog", 38)])
def test_our_files_come_back(ours, suffix, decibels):
    assert likeness(FIELD, read_field(ours / f"a{suffix}")) > decibels


@pytest.mark.parametrize("suffix", [".sog", ".splat"])
def test_splat_transform_reads_ours_as_we_do(ours, tmp_path, suffix):
    field, other = (
        read_field(ours / f"a{suffix}"),
        read_field(convert(ours / f"a{suffix}", tmp_path / "b.ply")),
    )
    assert likeness(field, other) > (
        60 if suffix == ".sog" else 45
    )  # it centres .splat's rotations elsewhere


@pytest.mark.parametrize("name", ["a.spz", "a.compressed.ply", "a.sog"])
def test_we_read_splat_transforms_files_as_it_does(theirs, tmp_path, name):
    assert likeness(FIELD, assert_read_alike(theirs / name, tmp_path)) > 30


def spz_columns(ours):
    data, count = gzip.decompress((ours / "a.spz").read_bytes()), FIELD.primitives
    ends = 16 + count * np.cumsum([0, 9, 1, 3, 3, 4, 45])
    return data[13], [data[start:end] for start, end in pairwise(ends)]


@pytest.mark.parametrize("version", [1, 2])
def test_older_versions_of_spz(ours, tmp_path, version):
    (bits, columns), splats = spz_columns(ours), SplatArrays.of(FIELD, TRANSFORM)
    xyz = splats.quaternions[:, 1:] * np.sign(splats.quaternions[:, :1]) * [1, -1, -1]
    columns[4] = (127.5 * (xyz + 1)).round().astype(np.uint8).tobytes()
    if version == 1:
        columns[0] = (splats.means * [1, -1, -1]).astype("<f2").tobytes()
    header = struct.pack("<4sIIBBBB", b"NGSP", version, FIELD.primitives, 3, bits, 0, 0)
    (tmp_path / "a.spz").write_bytes(gzip.compress(header + b"".join(columns)))
    assert likeness(FIELD, assert_read_alike(tmp_path / "a.spz", tmp_path)) > 35


def spz_4(columns, bits, extensions=b"", count=FIELD.primitives):
    streams = [zstandard.compress(column) for column in columns]
    header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, count, 3, bits, 2, 6, 32 + len(extensions))
    table = b"".join(struct.pack("<QQ", len(a), len(b)) for a, b in zip(streams, columns, strict=True))
    return header + extensions + table + b"".join(streams)


def test_spz_may_name_its_own_axes(ours, tmp_path):
    bits, columns = spz_columns(ours)
    unknown, right_down_front = struct.pack("<II3s", 7, 3, b"abc"), struct.pack("<III", 0xADBE0003, 4, 6)
    (tmp_path / "a.spz").write_bytes(spz_4(columns, bits, unknown + right_down_front))
    named = read_field(tmp_path / "a.spz", Similarity(TRANSFORM.centre * [1, -1, -1], TRANSFORM.scale))
    assert likeness(PointField(FIELD.gaussians.transformed(np.diag([1.0, -1, -1]))), named) > 40


@pytest.fixture
def sog_folder(ours, tmp_path):
    shutil.unpack_archive(ours / "a.sog", folder := tmp_path / "my scene", "zip")
    return folder


def change_meta(folder, change):
    meta = json.loads((folder / "meta.json").read_text())
    change(meta)
    (folder / "meta.json").write_text(json.dumps(meta))


def change_image(path, change):
    pixels = np.array(Image.open(path).convert("RGBA"))
    change(pixels)
    Image.fromarray(pixels).save(path, lossless=True, exact=True)


def test_a_sog_as_a_folder_and_as_people_zip_one(ours, sog_folder, tmp_path):
    (meta := sog_folder / "meta.json").write_bytes(
        b"\xef\xbb\xbf" + meta.read_bytes().replace(b", ", b",\r\n")
    )
    shutil.move(shutil.make_archive(tmp_path / "b", "zip", tmp_path, sog_folder.name), tmp_path / "B.SOG")
    for path in (sog_folder, meta, tmp_path / "B.SOG"):
        assert is_splat_file(path) and likeness(read_field(ours / "a.sog"), read_field(path)) == 100


def test_version_1_of_sog(sog_folder, tmp_path):
    def to_ranges(meta):
        meta["means"]["shape"] = [meta.pop("count"), 3]
        meta["scales"] = {"mins": [-4, -5, -3], "maxs": [-2, -1, -2.5], "files": meta["scales"]["files"]}
        meta["sh0"] = {"mins": [-1, -2, 0, -3], "maxs": [1, 2, 1.5, 4], "files": meta["sh0"]["files"]}
        meta["shN"] = {"mins": -0.3, "maxs": 0.4, "files": meta["shN"]["files"]}
        del meta["version"]

    change_meta(sog_folder, to_ranges)
    assert_read_alike(sog_folder / "meta.json", tmp_path)


def test_version_3_of_sog(sog_folder):
    before = read_field(sog_folder)

    def to_turns(pixels):
        turns = Rotation.from_quat(before.gaussians.quaternions.roll(-1, 1).numpy()).as_rotvec()
        pixels.reshape(-1, 4)[: len(turns), :3] = (127 * turns / np.pi + 128).round()

    def to_roots(pixels):
        pixels[..., 3] = (204 * np.sqrt(pixels[..., 3] / 255)).round()

    change_meta(sog_folder, lambda meta: meta.update(version=3))
    change_image(sog_folder / "quats.webp", to_turns)
    change_image(sog_folder / "sh0.webp", to_roots)
    assert likeness(before, read_field(sog_folder)) > 50


@pytest.mark.parametrize("suffix", [".ply", ".spz", ".sog"])
def test_a_file_keeps_its_mode_and_where_it_can_its_vertical(tmp_path, suffix):
    field, up = replace(random_splats(1), antialiased=True), np.array([0.6, 0, -0.8])
    SplatWriter(asset_of(field, ring(1), up=up), tmp_path / f"a{suffix}").write()
    file = read_splats(tmp_path / f"a{suffix}")
    assert file.antialiased and (file.up is None if suffix == ".spz" else np.allclose(file.up, up))
    torch.testing.assert_close(
        read_field(tmp_path / f"a{suffix}").gaussians.means, field.gaussians.means, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("comment", "up"),
    [("Vertical Axis: z", UP), ("Vertical axis: y", [0, -1, 0]), ("Vertical axis: [0, 0, 2]", UP)]
    + [(f"Vertical axis: {text}", None) for text in ("", "0 0 0", "nan 0 1", "inf 0 1", "north", "1 2")],
)
def test_other_tools_comments_on_the_vertical(ours, tmp_path, comment, up):
    content = (
        (ours / "a.ply").read_bytes().replace(b"Vertical axis: 0.000000 0.000000 1.000000", comment.encode())
    )
    (tmp_path / "a.ply").write_bytes(content)
    found = read_splats(tmp_path / "a.ply").up
    assert found is None if up is None else np.array_equal(found, up)


def in_gzip(change):
    return lambda data: gzip.compress(change(gzip.decompress(data)), 1)


def with_count(count):
    return lambda data: data[:8] + struct.pack("<I", count) + data[12:]


@pytest.mark.parametrize(
    ("source", "name", "damage", "cause"),
    [
        ("ours", "a.spz", lambda data: b"", "starts with neither"),
        ("ours", "a.spz", lambda data: data[:-200], "ended before"),
        ("ours", "a.spz", lambda data: data[:-8] + bytes(8), "CRC"),
        ("ours", "a.spz", in_gzip(with_count(2**32 - 1)), "past the limit"),
        ("ours", "a.spz", in_gzip(with_count(20_000_000)), "in only"),
        ("ours", "a.spz", in_gzip(with_count(301)), "cut short"),
        ("ours", "a.spz", in_gzip(lambda data: data + bytes(5_000_000)), "more than its header"),
        ("ours", "a.spz", in_gzip(lambda data: b"NGSP\x09" + data[5:]), "version 9"),
        ("theirs", "a.spz", lambda data: data[:-200], "cut short"),
        ("theirs", "a.spz", with_count(299), "do not hold the 299"),
        ("theirs", "a.spz", with_count(2**31), "past the limit"),
        ("theirs", "a.compressed.ply", lambda data: data[:-200], "ends before"),
        (
            "theirs",
            "a.compressed.ply",
            lambda data: data.replace(b"vertex 300", b"vertex 9999999999"),
            "limit",
        ),
        ("theirs", "a.compressed.ply", lambda data: data.replace(b"chunk 2", b"chunk 1"), "do not fit"),
        ("theirs", "a.compressed.ply", lambda data: data.replace(b"max_y", b"max_w"), "lacks max_y"),
        ("ours", "a.splat", lambda data: data[:-1], "whole rows"),
        ("ours", "a.splat", lambda data: b"<html>Not found</html>".ljust(64), "do not hold"),
        ("ours", "a.sog", lambda data: data[:-200], "not a zip"),
        ("ours", "a.sog", lambda data: data.replace(b"meta.json", b"meta.yaml"), "no meta.json"),
        ("ours", "a.sog", lambda data: data[:100] + bytes(50) + data[150:], "CRC"),
    ],
)
def test_damage_names_the_file_and_cause(request, tmp_path, source, name, damage, cause):
    (tmp_path / name).write_bytes(damage((request.getfixturevalue(source) / name).read_bytes()))
    with pytest.raises(InputError, match=rf"{name}.*{cause}"):
        read_splats(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda meta: meta.update(count=10**12), "past the limit"),
        (lambda meta: meta.update(count=10**7), "in only"),
        (lambda meta: meta.update(count=1000), "fewer pixels"),
        (lambda meta: meta.update(version=4), "version"),
        (lambda meta: meta.pop("quats"), "quats"),
        (lambda meta: meta["scales"].update(codebook=[1.0]), "too short"),
        (lambda meta: meta["sh0"].update(files=["../a.webp"]), "not the name of a file in its folder"),
        (lambda meta: meta["sh0"].update(files=["gone.webp"]), "gone.webp does not exist"),
        (lambda meta: meta["sh0"].update(files=["meta.json"]), "not a WebP"),
        (lambda meta: meta["sh0"].update(files=["huge.webp"]), "far larger"),
    ],
)
def test_a_sog_whose_parts_do_not_agree(sog_folder, change, cause):
    Image.new("RGB", (400, 400)).save(sog_folder / "huge.webp", lossless=True, method=0)
    change_meta(sog_folder, change)
    with pytest.raises(InputError, match=cause):
        read_splats(sog_folder)


def test_oversized_files_are_refused_unread(tmp_path):
    with (tmp_path / "a.splat").open("wb") as file:
        file.truncate(32 * (limits.MAX_SPLATS + 1))
    with zipfile.ZipFile(tmp_path / "a.sog", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("meta.json", b" " * 2**21)
    for name in ("a.splat", "a.sog"):
        with pytest.raises(InputError, match="past the limit"):
            read_splats(tmp_path / name)


@pytest.mark.parametrize("suffix", [".ply", ".spz", ".sog", ".splat"])
def test_a_file_that_cannot_fit_is_refused_with_its_need(ours, monkeypatch, suffix):
    monkeypatch.setattr(limits, "SPLAT_BYTES", 2**30)
    monkeypatch.setattr(limits, "main_memory_bytes", lambda: 299 * 2**30)
    with pytest.raises(InputError, match=r"300 Gaussians.* 300\.0 GiB.*more memory"):
        read_splats(ours / f"a{suffix}")


def test_a_limit_on_the_address_space_counts(ours, monkeypatch):
    monkeypatch.setattr(limits, "SPLAT_BYTES", 2**52)
    monkeypatch.setattr(limits, "main_memory_bytes", lambda: 2**62)
    with pytest.raises(InputError, match="more memory"):
        read_splats(ours / "a.spz")


def test_a_file_with_no_gaussians_has_no_points(tmp_path):
    write_spz(random_splats(0), TRANSFORM, tmp_path / "a.spz")
    assert len(read_splats(tmp_path / "a.spz").points) == 0


def mutated(data, chance):
    """Headers are where a change does most, so half of the changes fall near the start."""
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(max(1, min(len(data), chance.choice([48, 700, len(data), len(data)]))))
        new = chance.choice([chance.randbytes(1), b"\xff" * 4, b"\0" * 4, b"9", b"-", b"1e999", b"null", b""])
        data[at : at + chance.choice([len(new), len(new), len(new), 1, len(data)])] = new
    return bytes(data)


def with_a_member_mutated(data, chance):
    """Behind a good checksum."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
        chosen = chance.choice([*old.namelist(), *["meta.json"] * 6])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), chance) if name == chosen else old.read(name))
    return packed.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "name", "mutate"),
    [
        ("ours", "a.spz", mutated),
        ("ours", "a.spz", lambda data, chance: in_gzip(lambda inner: mutated(inner, chance))(data)),
        ("theirs", "a.spz", mutated),
        ("theirs", "a.compressed.ply", mutated),
        ("ours", "a.splat", mutated),
        ("ours", "a.sog", mutated),
        ("ours", "a.sog", with_a_member_mutated),
    ],
)
def test_any_change_gives_a_refusal_or_finite_gaussians(request, tmp_path, source, name, mutate):
    """RECON_FUZZ sets the number of changed files."""
    data, refusals = (request.getfixturevalue(source) / name).read_bytes(), 0
    for seed in range(int(os.environ.get("RECON_FUZZ", 150))):
        (tmp_path / name).write_bytes(mutate(data, random.Random(seed)))
        try:
            points = read_splats(tmp_path / name).points
        except InputError as error:
            assert name in str(error), seed
            refusals += 1
        else:
            assert all(
                part.isfinite().all() for part in (points.positions, *(points.splat or {}).values())
            ), seed
    assert refusals > 10
