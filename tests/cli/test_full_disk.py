"""A limit on the size of files stands in for a full disk: a write past it fails in the same way."""

from contextlib import contextmanager
from pathlib import Path

import pytest

resource = pytest.importorskip("resource")

COARSE = "--resolution 16"


@contextmanager
def no_file_past(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"export --overwrite -o a{suffix}" for suffix in (".ply", ".splat", ".spz", ".sog", ".html")),
        *(
            f"export --overwrite {COARSE} --as mesh -o a{suffix}"
            for suffix in (".ply", ".glb", ".obj", ".stl")
        ),
        "render --overwrite --frames 3 -o a.mp4",
        "render --overwrite --frames 2 -o frames",
        "render --overwrite --frames 2 --channels color depth -o frames",
        "eval --overwrite -o scores --json all.json",
    ],
)
def test_the_last_bytes_not_fitting_loses_nothing(recon_command, small_runs, arguments):
    command, *options = arguments.split()
    recon_command(command, run := small_runs("points"), *options)
    size = max(len(content) for content in contents().values() if content)
    for path in filter(Path.is_file, contents()):
        path.write_text("the good one")
    before = contents()
    with no_file_past(size - 20):
        printed = recon_command(command, run, *options, status=1)
    assert "Cannot write" in printed and "Wrote" not in printed and contents() == before


def test_a_failed_output_leaves_no_folders(recon_command, small_runs):
    run = small_runs("points")
    with no_file_past(10):
        recon_command("export", run, "-o", "new/folder/a.ply", status=1)
        recon_command("render", run, "--frames", 200, "-o", "new/a.mp4", status=1)
    assert not contents()
