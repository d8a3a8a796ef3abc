"""Loading, editing and saving splats from Python."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import recon
from recon import Gaussians, InputError, load_splats, save_splats
from recon.export.ownership import begins_with
from recon.points import PointField
from recon.training.folder import RESULTS
from tests.export.helpers import TILT, likeness, random_splats, ring

SPLATS = random_splats().gaussians
SUFFIXES = [".ply", ".spz", ".sog", ".splat", ".glb"]
SURVEY = np.array([412_000.0, 5_400_000.0, 300.0])


def similarity(linear=1.0, shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.dot(linear, np.eye(3)), shift
    return matrix


def alike(first, second):
    return likeness(PointField(first.to(torch.float32)), PointField(second.to(torch.float32)))


@pytest.mark.parametrize("scale", [0.1, 1, 100])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_saved_scene_comes_back_in_its_own_coordinates(tmp_path, suffix, scale):
    splats = random_splats(view_dependent=suffix != ".splat").gaussians
    matrix = similarity(scale * TILT, scale * np.array([3, -2, 5]))
    save_splats(splats.transformed(matrix), str(path := tmp_path / f"a{suffix.upper()}"))
    assert (loaded := load_splats(str(path))).means.dtype == torch.float32
    assert alike(loaded.transformed(np.linalg.inv(matrix)), splats) > 38


def test_a_ply_keeps_every_bit(tmp_path):
    save_splats(SPLATS.map(lambda tensor: tensor.clone().requires_grad_()), tmp_path / "a.ply")
    loaded, unit = load_splats(tmp_path / "a.ply"), torch.nn.functional.normalize(SPLATS.quaternions)
    torch.testing.assert_close(loaded.quaternions, unit)
    for name in SPLATS.tensors().keys() - {"quaternions"}:
        assert torch.equal(getattr(loaded, name), getattr(SPLATS, name))
    assert (loaded.antialiased, loaded.up) == (False, None)
    assert load_splats(tmp_path / "a.ply", "meta").sh_rest.is_meta


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_antialiasing_and_the_vertical_survive_editing(tmp_path, suffix):
    marked = replace(SPLATS, antialiased=True, up=(0, 0, 1))
    edited = Gaussians.cat([replace(marked, up=None), marked[:50]]).transformed(2 * TILT)
    save_splats(edited, path := tmp_path / f"a{suffix}")
    assert (loaded := load_splats(path)).antialiased
    assert loaded.up == (None if suffix == ".spz" else pytest.approx(TILT[:, 2]))
    assert not begins_with(path, RESULTS["splats.ply"])  # or a resumed run would replace the edit
    with pytest.raises(InputError, match="Only some of the parts are antialiased"):
        Gaussians.cat([marked, SPLATS])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_survey_coordinates_are_kept_or_refused(tmp_path, suffix):
    far, path = SPLATS.transformed(similarity(shift=SURVEY)), tmp_path / f"a{suffix}"
    assert Gaussians.cat([SPLATS, far]).sh_dc.dtype == torch.float64
    if suffix in (".spz", ".splat"):
        with pytest.raises(InputError, match="too far from the origin"):
            save_splats(far, path)
    else:
        save_splats(far, path)
        assert alike(load_splats(path).transformed(similarity(shift=-SURVEY)), SPLATS) > 38


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_moved_scene_looks_the_same_from_a_moved_camera(mirror):
    turn, shift = TILT * [mirror, 1, 1], np.array([1.0, -2.0, 0.5])
    moved = SPLATS.transformed(torch.tensor(similarity(3 * turn, shift)[:3], dtype=torch.float32))
    for camera in ring(3):
        pose = np.eye(4)
        pose[:3, :3] = turn @ camera.world_from_camera[:3, :3] * [mirror, 1, 1]
        pose[:3, 3] = 3 * turn @ camera.position + shift
        picture = recon.rasterize(moved, replace(camera, world_from_camera=pose)).color
        expected = recon.rasterize(SPLATS, camera).color
        assert (
            (picture - (expected if mirror == 1 else expected.flip(1))).abs().mean() < 1e-5 < expected.std()
        )


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1, 1, 2]), "stretches"),
        ([[1, 0.1, 0], [0, 1, 0], [0, 0, 1]], "shears"),
        (np.zeros((3, 3)), "scales by 0"),
        (similarity(shift=(1, 2, 3)).T, "transpose"),
        (np.eye(2), "4 × 4"),
        (similarity(np.nan), "finite"),
    ],
)
def test_what_is_no_similarity_is_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        SPLATS.transformed(matrix)


@pytest.mark.parametrize("index", [-1, slice(5, 9), [3, 3, 1], np.arange(200) % 7 == 0, torch.zeros(200) > 0])
def test_indexing_takes_rows(index):
    assert torch.equal(SPLATS[index].sh_rest, SPLATS.sh_rest[index].reshape(-1, 3, 15))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, suffix):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / f"a{suffix}").write_text("old")
    for unreadable, message in [(SPLATS[:0], "no Gaussians"), (SPLATS.map(torch.log), "means holds NaN")]:
        with pytest.raises(InputError, match=message):
            save_splats(unreadable, path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_splats(SPLATS, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_wrong_kind_of_path_is_named(tmp_path):
    save_splats(SPLATS, tmp_path / "a.ply")
    with pytest.raises(InputError, match=r"is a splat file.*load_splats"):
        recon.load_run(tmp_path / "a.ply")
    with pytest.raises(InputError, match="is a folder"):
        load_splats(tmp_path)
    with pytest.raises(InputError, match=r"must end in \.ply"):
        save_splats(SPLATS, tmp_path / "a.obj")


def test_the_example_puts_one_scene_in_the_place_of_an_object(tmp_path, monkeypatch):
    example = Path(__file__).parents[2] / "examples" / "edit_splats.py"
    floor, vase = (
        SPLATS[:120].transformed(similarity(shift=(2, 0, 0))),
        SPLATS[120:].transformed(similarity(shift=(0, 0, 0.5))),
    )
    statue = SPLATS[:30].transformed(similarity(10, (7, 7, 7)))
    room, other, output = paths = [str(tmp_path / name) for name in ("room.ply", "statue.spz", "out.ply")]
    save_splats(Gaussians.cat([vase, floor]), room)
    save_splats(statue, other)
    monkeypatch.setattr(sys, "argv", [example.name, *paths])
    runpy.run_path(str(example))
    merged = load_splats(output)
    assert len(merged) == 150 and torch.equal(merged[:120].means, floor.means)
    x, y, z = (offsets := statue.means - statue.means.mean(0)).T * 0.5 / offsets.norm(dim=1).max()
    torch.testing.assert_close(merged[120:].means, torch.stack([-y, x, z + 0.5], 1), atol=1e-3, rtol=0)


def test_a_fields_gaussians_stay_antialiased_by_themselves(tmp_path):
    field, camera = PointField(SPLATS, antialiased=True), ring(1)[0]
    save_splats(field.gaussians, tmp_path / "a.ply")
    loaded = load_splats(tmp_path / "a.ply")
    assert loaded.antialiased
    drawn = recon.rasterize(loaded, camera).color.clamp(0, 1)
    torch.testing.assert_close(drawn, field.render(camera, (0.0, 0.0, 0.0)).color, atol=1e-3, rtol=0)
