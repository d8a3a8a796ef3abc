"""`Run.export` is `recon export`."""

from pathlib import Path

import pytest

from recon import InputError, load_run


@pytest.mark.parametrize(
    ("model", "name", "flags", "options"),
    [
        ("points", "a.spz", "--upright --up=-z --max-mb 0.02", {"upright": True, "up": "-z", "max_mb": 0.02}),
        ("points", "a.obj", "--resolution 16 --texture-size 64", {"resolution": 16, "texture_size": 64}),
        ("voxel", "a.glb", "--resolution 16 --no-texture", {"resolution": 16, "texture": False}),
        (
            "voxel",
            "a.ply",
            "--as cloud --resolution 16 --bounds -1 -1 0 1 1 1",
            {"kind": "cloud", "resolution": 16, "bounds": (-1, -1, 0, 1, 1, 1)},
        ),
    ],
)
def test_it_writes_the_same_files(recon_command, small_runs, model, name, flags, options):
    recon_command("export", small_runs(model), "-o", f"command/{name}", *flags.split())
    files = load_run(small_runs(model)).export(f"python/{name}", **options)
    expected = {file.name: file.read_bytes() for file in Path("command").iterdir()}
    assert {file.name: file.read_bytes() for file in files} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already exists"),
        ({"max_mbs": 1}, "no option max_mbs"),
        ({"max_mb": 0}, "--max-mb cannot be 0"),
        ({"bounds": (1, 2)}, "--bounds cannot be"),
        ({"up": "top"}, "up cannot be 'top'"),
        ({"kind": "splats", "closed": True}, "is for a mesh"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(small_runs, tmp_path, options, message):
    (path := tmp_path / "a.ply").write_text("mine")
    with pytest.raises(InputError, match=message):
        load_run(small_runs("points")).export(path, **options)
    assert path.read_text() == "mine"
