import json
from pathlib import Path

from PIL import Image

QUICK = ("demo", "--size", 24, "--minutes", 0.01, "--device", "cpu")


def contents(*folders):
    return {
        path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()
    }


def test_the_true_shape_is_written_only_when_asked_for(recon_command):
    assert "--reference scenes/demo-24px-test-truth/reference.ply" in recon_command(*QUICK, "--truth", "test")
    assert {path.name[:4] for path in Path("scenes/demo-24px-test-truth/depth").iterdir()} == {"test"}


def test_running_it_twice_works_and_loses_nothing(recon_command):
    Path("scenes/demo-24px").mkdir(parents=True)
    Path("scenes/demo-24px/mine.txt").write_text("the user's own")
    assert "view runs/demo-points\n" in recon_command(*QUICK)
    assert json.loads(Path("runs/demo-points/metrics.json").read_text())["backend"] == "cpu"
    assert Image.open("runs/demo-points/preview.png").width >= 3 * 24
    assert [path.name for path in Path("scenes/demo-24px").iterdir()] == ["mine.txt"]

    assert not list(Path("scenes").rglob("depth"))

    before = contents("scenes", "runs/demo-points")
    assert "view runs/demo-points-2\n" in recon_command(*QUICK)
    assert "not empty" in recon_command(*QUICK, "--output", "runs/demo-points", status=2)
    assert contents("scenes", "runs/demo-points") == before
