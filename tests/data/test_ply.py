import numpy as np
import pytest

from recon.data.ply import read_points
from recon.data.splats import read_splats
from recon.errors import InputError
from tests.data.captures import CLOUD, ply_bytes, xyz

encodings = pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])


@pytest.fixture
def write(tmp_path):
    def written(content):
        (tmp_path / "cloud.ply").write_bytes(content)
        return tmp_path / "cloud.ply"

    return written


def splat_columns(rest):
    names = [
        "opacity",
        *(f"{n}_{i}" for n, c in (("f_dc", 3), ("scale", 3), ("rot", 4), ("f_rest", rest)) for i in range(c)),
    ]
    return xyz(CLOUD) | {
        name: np.full(12, float(name.partition("_")[2].split("_")[-1] or 9), "f4") for name in names
    }


@encodings
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bare_positions_keep_every_digit(write, encoding, dtype):
    positions = (CLOUD + 5e6).astype(dtype)
    points = read_points(write(ply_bytes(xyz(positions, dtype), encoding)))
    assert (points.positions.numpy() == positions).all()
    assert points.colors is points.splat is points.confidence is None


@encodings
@pytest.mark.parametrize(("dtype", "full"), [("u1", 255), ("u2", 65535), ("u2", 255), ("f4", 1), ("f4", 255)])
def test_colours_and_confidence(write, encoding, dtype, full):
    colors = {
        name: np.full(12, share * full, dtype) for name, share in (("blue", 0), ("green", 0.2), ("red", 1))
    }
    points = read_points(write(ply_bytes(xyz(CLOUD) | colors | {"confidence": np.arange(12.0)}, encoding)))
    assert points.colors[3].tolist() == pytest.approx([1, 0.2, 0])
    assert points.confidence.tolist() == list(range(12))


@pytest.mark.parametrize("per_channel", [0, 3, 8, 15, 24])
def test_splats_of_each_degree_are_padded_channel_by_channel(write, per_channel):
    points = read_points(write(ply_bytes(splat_columns(3 * per_channel))))
    expected = np.pad(np.arange(3 * per_channel).reshape(3, per_channel), [(0, 0), (0, 15)])[:, :15]
    assert points.splat["sh_rest"][5].tolist() == expected.tolist()
    assert points.splat["quaternions"][5].tolist() == [0, 1, 2, 3]
    assert points.splat["opacity_logits"].tolist() == [[9]] * 12
    assert points.colors[0].tolist() == pytest.approx([0.5, 0.7820948, 1])


@encodings
def test_a_mesh_saved_on_windows(write, encoding):
    header, body = ply_bytes(xyz(CLOUD), encoding).split(b"end_header\n")
    header += b"element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    content = header.replace(b"\n", b"\r\n") + (
        body.replace(b"\n", b" \r\n") if encoding == "ascii" else body
    )
    assert (read_points(write(content + b"3 0 1 2\n")).positions[:, 2].numpy() == CLOUD[:, 2]).all()


@pytest.mark.parametrize("count", [0, 1])
@encodings
def test_no_points_or_one(write, encoding, count):
    columns = {name: values[:count] for name, values in splat_columns(9).items()}
    assert read_points(write(ply_bytes(columns, encoding))).positions.shape == (count, 3)


def test_points_that_are_not_finite_are_dropped_with_a_warning(write, caplog):
    columns = splat_columns(9)
    columns["x"], columns["f_rest_4"][1], columns["opacity"][2] = np.r_[np.nan, CLOUD[1:, 0]], np.inf, np.inf
    points = read_points(write(ply_bytes(columns)))
    assert (points.positions.numpy() == CLOUD[2:]).all()
    assert "2 of 12" in caplog.text


@encodings
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda b: b"", "does not start"),
        (lambda b: b[:60], "header"),
        (lambda b: b[:-100], "ends before"),
        (lambda b: b.replace(b"vertex 12", b"vertex 99999999"), "ends before"),
        (lambda b: b.replace(b"vertex 12", b"vertex 99999999999999"), "limit"),
        (lambda b: b.replace(b"vertex 12", b"vertex -1"), "header"),
        (lambda b: b.replace(b"double z", b"double w"), "lacks the vertex property z"),
        (lambda b: b.replace(b"double z", b"double y"), "more than once"),
    ],
)
def test_damage_names_the_file_and_cause(write, encoding, damage, cause):
    with pytest.raises(InputError, match=rf"cloud\.ply.*{cause}"):
        read_points(write(damage(ply_bytes(xyz(CLOUD), encoding))))


def gaussian(**properties):
    names = ["x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2", "opacity", "rot_0", "rot_1", "rot_2", "rot_3"]
    values = dict.fromkeys(names, 0) | {"rot_0": 1} | properties
    return ply_bytes({name: np.float32([value]) for name, value in values.items()})


@pytest.mark.parametrize(
    ("third", "thickness"),
    [({}, 1e-3), ({"scale_2": -np.inf}, 1e-3), ({"scale_2": -1e10}, 1e-3), ({"scale_2": -9}, np.exp(-9))],
)
def test_discs_become_flat_gaussians(write, third, thickness):
    splat = read_points(write(gaussian(scale_0=np.log(2), scale_1=0, **third))).splat
    assert splat["log_scales"][0].exp().tolist() == pytest.approx([2, 1, thickness], rel=1e-5)


def test_one_scale_is_a_sphere(write):
    assert read_points(write(gaussian(scale_0=-2))).splat["log_scales"].tolist() == [[-2, -2, -2]]


def test_mip_splattings_filter_is_folded_in(write):
    scales = {f"scale_{i}": np.log(3) for i in range(3)}
    file = read_splats(write(gaussian(**scales, filter_3D=4)))
    assert file.antialiased and file.points.splat["log_scales"].exp()[0].tolist() == pytest.approx([5, 5, 5])
    assert file.points.splat["opacity_logits"].sigmoid().item() == pytest.approx(0.5 * (3 / 5) ** 3)


@pytest.mark.parametrize("names", [("red", "green", "blue"), ("r", "g", "b")])
@pytest.mark.parametrize(("dtype", "full"), [("u1", 255), ("f4", 1)])
def test_splats_with_plain_colours(write, names, dtype, full):
    columns = {name: values for name, values in splat_columns(0).items() if not name.startswith("f_dc")}
    assert read_points(write(ply_bytes(columns))).splat is None
    columns |= {name: np.full(12, x * full, dtype) for name, x in zip(names, (1, 0.2, 0), strict=True)}
    splat = read_points(write(ply_bytes(columns))).splat
    assert (0.5 + 0.2820948 * splat["sh_dc"][3]).tolist() == pytest.approx([1, 0.2, 0], abs=1e-6)


def splat_lists(path):
    return {name: values.tolist() for name, values in read_points(path).splat.items()}


@pytest.mark.parametrize("prefix", ["scalar_", "scal_", "scalar_scal_"])
def test_splats_that_went_through_cloudcompare(write, prefix):
    columns = splat_columns(9)
    renamed = {name if name in "xyz" else prefix + name: values for name, values in columns.items()}
    renamed |= dict.fromkeys(("red", "green", "blue"), np.zeros(12, "u1"))
    assert splat_lists(write(ply_bytes(renamed))) == splat_lists(write(ply_bytes(columns)))


def reduced_ply(quantised, half):
    """12 Gaussians each of degrees 0, 1 and 3. In codebook number n, code c stands for 64 n + c."""
    books = [
        "features_dc",
        "scaling",
        "rotation_re",
        "rotation_im",
        *(f"features_rest_{i}" for i in range(15)),
    ]
    codebooks = {name: 64.0 * n + np.arange(256) for n, name in enumerate(["opacity", *books])}
    elements = {f"vertex_{degree}": splat_columns(3 * (degree + 1) ** 2 - 3) for degree in range(4)}
    elements["vertex_2"] = {name: values[:0] for name, values in elements["vertex_2"].items()}
    header, body = "ply\nformat binary_little_endian 1.0\n", b""
    for element, columns in (elements | ({"codebook_centers": codebooks} if quantised else {})).items():
        coded = columns.keys() - set("xyz") if quantised and columns is not codebooks else ()
        number = ("short", "<f2") if half else ("float", "<f4")
        kinds = {name: ("uchar", "u1") if name in coded else number for name in columns}
        rows = np.rec.fromarrays([values.astype(kinds[name][1]) for name, values in columns.items()])
        header += f"element {element} {len(rows)}\n"
        header += "".join(f"property {kind} {name}\n" for name, (kind, _) in kinds.items())
        body += rows.tobytes()
    return f"{header}end_header\n".encode() + body


@pytest.mark.parametrize(("quantised", "half"), [(False, False), (True, False), (True, True)])
def test_reduced_3dgs(write, quantised, half):
    points, book = read_points(write(reduced_ply(quantised, half))), 64 * quantised
    splat = {name: values.numpy() for name, values in points.splat.items()}
    np.testing.assert_allclose(points.positions, np.tile(CLOUD, (3, 1)), rtol=1e-3)
    assert (splat["opacity_logits"] == 9).all() and (splat["sh_dc"] == book + np.arange(3)).all()
    assert (splat["log_scales"] == 2 * book + np.arange(3)).all()
    assert (splat["quaternions"] == book * np.array([3, 4, 4, 4]) + np.arange(4)).all()
    for row, bands in ((0, 0), (12, 3), (24, 15)):
        expected = np.arange(3 * bands).reshape(3, bands) + book * (5 + np.arange(bands))
        assert (splat["sh_rest"][row] == np.pad(expected, [(0, 0), (0, 15 - bands)])).all()


def test_reduced_3dgs_without_a_codebook(write):
    with pytest.raises(InputError, match=r"codebooks do not agree.*scaling"):
        read_points(write(reduced_ply(True, False).replace(b"scaling", b"scalene")))
