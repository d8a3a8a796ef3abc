import os
import struct
import tracemalloc
import warnings
import zlib

import pytest

from recon.data import limits
from recon.data.photos import read_header
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import load, ring

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
DEEP_BY_ALIAS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "counting aliases"),
        (DEEP_BY_ALIAS, "nested"),
        ("[" * 5000, "nested"),
        ("a: &a [*a]", "contains itself"),
        ("a: 1\nb: 2\na: 3", "line 3.*'a' appears twice"),
        ("a: [1", "not valid YAML"),
        ("a: *b", "undefined alias"),
        ("a: 1\nmax_minutes: 1:30", "line 2.*1:30 is ambiguous"),
        ("a: [0:30.5]", "ambiguous"),
        ("a: !!python/name:os.getcwd", "constructor"),
        ("#" * (limits.MAX_YAML_BYTES + 1), "limit"),
    ],
    ids=lambda value: value[:16],
)
def test_yaml_refusals(tmp_path, text, cause):
    (tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"scene\.yaml.*{cause}"):
        limits.read_yaml(tmp_path / "scene.yaml")


def test_ordinary_yaml_with_aliases_a_bom_and_crlf(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbfa: &a {x: 1, y: 2}\r\nb: {<<: *a, y: 3}\r\n")
    assert limits.read_yaml(tmp_path / "a.yaml") == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[" * 33 + b"]" * 33, "nested"),
        (b"[" * 200_000, "nested"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"a": ', "line 1"),
        ("{}".encode("utf-16"), "UTF-8"),
    ],
    ids=range(5),
)
def test_json_refusals(tmp_path, content, cause):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.json.*{cause}"):
        limits.read_json(tmp_path / "a.json")


def test_json_at_the_nesting_limit(tmp_path):
    (tmp_path / "a.json").write_text("[" * 32 + "7" + "]" * 32)
    assert str(limits.read_json(tmp_path / "a.json")).strip("[]") == "7"


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "a.json").touch()
    os.truncate(tmp_path / "a.json", limits.MAX_JSON_BYTES + 1)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit"):
            limits.read_json(tmp_path / "a.json")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def declaring(folder, side):
    captures.write_photos(folder, ring(1))
    content = bytearray((folder / "00.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (folder / "00.png").write_bytes(content)
    return folder / "00.png"


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 100_000])
def test_an_image_that_declares_too_many_pixels(tmp_path, side):
    with pytest.raises(InputError, match=r"00\.png.*limit"):
        read_header(declaring(tmp_path, side))


def test_a_photo_of_108_megapixels_gets_no_warning(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert read_header(declaring(tmp_path, 10_400)).size == (10_400, 10_400)


def test_yaml_has_no_octal_numbers_or_dates():
    values = limits.parse_yaml("[010, -007, 0, 0x10, 1_000, 2024-01-05, '1:30']")
    assert values == [10, -7, 0, 16, 1000, "2024-01-05", "1:30"]


@pytest.mark.parametrize("name", captures.WRITERS)
def test_too_many_views(tmp_path, monkeypatch, name):
    captures.WRITERS[name](tmp_path, ring(5))
    monkeypatch.setattr(limits, "MAX_VIEWS", 4)
    with pytest.raises(InputError, match="past the limit of 4"):
        load(tmp_path)
