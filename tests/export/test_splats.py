import gzip
import subprocess

import numpy as np
import pytest
import torch

from recon.data import Similarity
from recon.errors import InputError
from recon.export.splats import write_dot_splat, write_splat_ply, write_spz
from recon.points import PointField
from tests.export.helpers import TRANSFORM, likeness, random_splats, read_field, tool

SURVEY = Similarity(np.array([500_000.0, 5_400_000.0, 300.0]), 0.05)
WRITERS = {".ply": write_splat_ply, ".splat": write_dot_splat, ".spz": write_spz}


def test_the_ply_has_the_standard_layout_in_the_inputs_frame(tmp_path):
    field = random_splats(5)
    write_splat_ply(field, TRANSFORM, tmp_path / "a.ply")
    header, body = (tmp_path / "a.ply").read_bytes().split(b"end_header\n")
    names = ["x", "y", "z", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2"] + [
        f"f_rest_{i}" for i in range(45)
    ]
    names += ["opacity", "scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
    opening = ["ply", "format binary_little_endian 1.0", "element vertex 5"]
    assert header.decode().splitlines() == opening + [f"property float {name}" for name in names]
    rows, source = np.frombuffer(body, "<f4").reshape(5, 62), field.gaussians
    np.testing.assert_allclose(rows[:, :3], 4 * source.means.numpy() + [3, -2, 5], rtol=1e-6)
    np.testing.assert_array_equal(rows[:, 9 + 15 + 2], source.sh_rest[:, 1, 2])  # green, third harmonic
    np.testing.assert_array_equal(rows[:, 54:55], source.opacity_logits)
    np.testing.assert_allclose(np.exp(rows[:, 55:58]), 4 * source.log_scales.exp(), rtol=1e-5)
    np.testing.assert_allclose(rows[:, 58:], torch.nn.functional.normalize(source.quaternions), atol=1e-6)


@pytest.mark.parametrize("antialiased", [False, True])
def test_files_say_whether_they_are_antialiased(tmp_path, caplog, antialiased):
    field = PointField(random_splats(5).gaussians, antialiased=antialiased)
    for write, name in ((write_splat_ply, "a.ply"), (write_spz, "a.spz"), (write_dot_splat, "a.splat")):
        write(field, TRANSFORM, tmp_path / name)
    assert (b"\ncomment SplatRenderMode: mip\n" in (tmp_path / "a.ply").read_bytes()) == antialiased
    assert gzip.decompress((tmp_path / "a.spz").read_bytes())[14] == antialiased
    assert ("cannot say that it is antialiased" in caplog.text) == antialiased


@pytest.mark.parametrize(("suffix", "decibels"), [(".ply", 70), (".splat", 48), (".spz", 40)])
def test_an_independent_reader_gets_the_same_picture(tmp_path, suffix, decibels):
    field, ours, theirs = (
        random_splats(view_dependent=suffix != ".splat"),
        tmp_path / f"a{suffix}",
        tmp_path / "b.ply",
    )
    WRITERS[suffix](field, TRANSFORM, ours)
    subprocess.run([tool("splat-transform"), "--quiet", ours, theirs], check=True, timeout=60)
    returned = read_field(theirs)
    assert returned.primitives == field.primitives and likeness(field, returned) > decibels
    if suffix == ".spz":  # half a step of 8 / 128, so not one sign is wrong
        assert (returned.gaussians.sh_rest - field.gaussians.sh_rest).abs().max() <= 1 / 32 + 1e-6


@pytest.mark.parametrize("suffix", WRITERS)
def test_survey_coordinates_give_a_warning_and_ordinary_ones_none(tmp_path, caplog, suffix):
    WRITERS[suffix](random_splats(), TRANSFORM, tmp_path / f"a{suffix}")
    assert not caplog.records
    WRITERS[suffix](random_splats(), SURVEY, tmp_path / f"a{suffix}")
    assert "loses detail" in caplog.text and "--normalised" in caplog.text


def test_spz_gives_up_fractional_bits_instead_of_wrapping_around(tmp_path):
    field, transform = random_splats(), Similarity(np.array([9000.0, 0, 0]), 0.01)
    write_spz(field, transform, tmp_path / "a.spz")
    data = gzip.decompress((tmp_path / "a.spz").read_bytes())
    x = int.from_bytes(data[16:19], "little", signed=True) / 2 ** data[13]
    assert x == pytest.approx(9000 + 100 * float(field.gaussians.means[0, 0]), abs=0.002)
    with pytest.raises(InputError, match="--normalised"):
        write_spz(field, Similarity(np.array([2e7, 0, 0]), 0.01), tmp_path / "a.spz")


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_field_with_no_points_can_be_written(tmp_path, suffix):
    WRITERS[suffix](random_splats(0), TRANSFORM, tmp_path / f"a{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]
