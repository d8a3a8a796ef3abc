"""No command replaces or deletes a file that it did not write, unless asked."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from recon.errors import InputError
from recon.training.folder import claim
from tests.training.support import contents

RESULTS = ["config.yaml", "metrics.json", "transforms.json", "splats.ply", "renders/test/test_000.png"]


@pytest.fixture
def run(recon_command, small_runs):
    return Path(shutil.copytree(small_runs("points"), "run", ignore=shutil.ignore_patterns("eval")))


@pytest.fixture
def train(recon_command, small_capture):
    def command(*words, status=0):
        settings = ["model=points", f"scene.path={small_capture}", "output=run", "train.device=cpu"]
        return recon_command("train", "--set", *settings, "train.steps=121", *words, status=status)

    return command


def plant(path):
    """What another program would write under that name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.new("RGB", (4, 4)).save(path)
    elif path.suffix == ".ply":
        path.write_text("ply\nformat binary_little_endian 1.0\nelement vertex 0\nend_header\n")
    else:
        path.write_text(json.dumps({"psnr": 1, "frames": [{"file_path": "a.png"}]}, indent=2))


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_a_new_run_spares_what_its_folder_holds(train, name, flags):
    plant(Path("run", name))
    plant(Path("run/checkpoints/another model.pt"))
    before = contents(Path())
    assert f"{name} already exists" in train(*flags, status=2) and contents(Path()) == before


@pytest.mark.parametrize("name", RESULTS)
def test_a_resumed_run_spares_a_file_that_took_a_results_place(train, run, name):
    plant(run / name)
    before = contents(run)
    assert f"{name} already exists" in train("--resume", status=2) and contents(run) == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_resumed_run_replaces_its_own_results_and_nothing_else(train, run, version):
    if version == 1:  # it wrote no cameras, and no comment among the splats
        (run / "transforms.json").unlink()
        plant(run / "splats.ply")
    plant(notes := Path("notes.json"))
    plant(other := run / "checkpoints/another model.pt")
    (run / ".partial-12345678").symlink_to(Path.cwd())
    plant(torn := run / "checkpoints/.partial-abcd1234/step-00000121.pt")
    train("--resume")
    assert not torn.parent.exists()
    assert json.loads((run / "metrics.json").read_text())["steps"] == 121
    assert notes.read_bytes() == other.read_bytes()


def test_a_run_is_not_begun_in_its_capture(tmp_path):
    with pytest.raises(InputError, match="is the capture"), claim(tmp_path, False, capture=tmp_path):
        pass
    with claim(tmp_path / "run", False, capture=tmp_path):
        assert (tmp_path / "run").is_dir()


@pytest.mark.parametrize("name", ["all.json", "out/scores.json", "out/test_001.png"])
@pytest.mark.parametrize("again", [False, True])
def test_eval_replaces_the_users_file_only_when_told_to(recon_command, run, name, again):
    command = ["eval", run, "-o", "out", "--json", "all.json"]
    if again:
        recon_command(*command)
    plant(Path(name))
    before = contents(Path())
    assert f"{name} already exists" in recon_command(*command, status=2) and contents(Path()) == before
    recon_command(*command, "--overwrite")
    assert Path(name).read_bytes() != before[Path(name)]


def test_eval_spares_the_runs_own_results(recon_command, run):
    before = contents(run)
    recon_command("eval", run, "--json", run / "metrics.json", status=2)
    recon_command("eval", run, "-o", run / "renders/test", status=2)
    assert contents(run) == before


def test_eval_replaces_its_earlier_output_as_a_whole(recon_command, run):
    plant(Path("out/mine.png"))
    Path("all.json").touch()
    for split in ("test", "train", "test", "test"):
        recon_command("eval", run, "-o", "out", "--json", "all.json", "--split", split)
    assert sorted(os.listdir("out")) == ["mine.png", "scores.json", "test_000.png", "test_001.png"]


def test_a_shorter_render_removes_only_a_renders_frames(recon_command, run):
    command = ["render", run, "--channels", "depth", "-o", "out", "--overwrite", "--frames"]
    recon_command(*command, 3)
    plant(Path("out/depth/00007.png"))
    plant(Path("out/depth/00007.npy"))
    recon_command(*command, 1)
    assert sorted(os.listdir("out/depth")) == ["00000.npy", "00000.png", "00007.npy", "00007.png"]


@pytest.mark.parametrize("words", ["export -o a.ply", "render -o a.mp4", "eval --json a.json"])
def test_a_link_to_an_absent_disk_and_a_pipe_stay(recon_command, run, words):
    command, flag, name = words.split()
    Path(name).symlink_to("unmounted/file")
    assert "already exists" in recon_command(command, run, flag, name, status=2)
    Path(name).unlink()
    os.mkfifo(name)
    assert "pipe" in recon_command(command, run, flag, name, "--overwrite", status=2) and Path(name).is_fifo()
