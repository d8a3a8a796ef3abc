"""Runs and scenes that were moved, copied, changed or oddly named."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from recon.cli import main
from recon.errors import InputError
from recon.training.loop import train
from recon.training.run import load_run
from recon.training.settings import load_settings
from tests.training.support import contents, signal_at

pytestmark = pytest.mark.usefixtures("toy")
SCENE_FILE = """
model: voxel
scene: {path: photos, masks: my masks, points: start.ply}
train: {steps: 8, device: cpu}
"""
PLY = "ply\nformat ascii 1.0\nelement vertex 2\n{}end_header\n0 0 0\n0.1 0.2 0.3\n"


def settings_of(project, **overrides):
    return load_settings(project / "scene.yaml", {"output": project / "runs" / "a"} | overrides)


@pytest.fixture
def project(tiny_scene, tmp_path):
    """Photos, masks, initial points, and a run that was stopped at step 3."""
    folder = tmp_path / "project"
    shutil.copytree(tiny_scene, folder / "photos")
    (folder / "my masks").mkdir()
    for photo in folder.glob("photos/t*/*.png"):
        (mask := folder / "my masks" / photo.relative_to(folder / "photos")).parent.mkdir(exist_ok=True)
        Image.new("L", (24, 24), 255).save(mask)
    (folder / "start.ply").write_text(PLY.format("".join(f"property float {axis}\n" for axis in "xyz")))
    (folder / "scene.yaml").write_text(SCENE_FILE)
    with pytest.raises(KeyboardInterrupt):
        train(settings_of(folder), callback=signal_at(2))
    return folder


def resumed_steps(settings):
    steps = []
    train(settings, resume=True, callback=lambda state: steps.append(state.step))
    return steps


@pytest.mark.parametrize(
    "settings",
    [
        settings_of,
        lambda project: load_settings(project / "runs/a/config.yaml"),
        lambda project: load_run(project / "runs/a", "cpu").settings,
    ],
    ids=["scene file", "config.yaml", "load_run"],
)
@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_resumes_where_it_is(project, tmp_path, settings, how):
    how(project, elsewhere := tmp_path / "other" / "place")
    original = contents(project)
    assert resumed_steps(settings(elsewhere)) == [4, 5, 6, 7, 8]
    assert (elsewhere / "runs/a/metrics.json").exists() and contents(project) == original


def test_a_runs_config_is_an_ordinary_scene_file_elsewhere(project):
    config = project / "runs/a/config.yaml"
    assert load_settings(config, {"output": project / "b"}).folder == project / "b"
    assert load_settings(shutil.copy(config, project)).folder == config.parent


@pytest.mark.parametrize("key", ["scene.masks", "scene.points"])
def test_masks_and_points_may_not_be_dropped(project, key):
    with pytest.raises(InputError, match=f"{key} was"):
        resumed_steps(settings_of(project, **{key: None}))


@pytest.mark.parametrize("folder", ["photos", "my masks"])
def test_a_retouched_photo_or_mask_is_noticed(project, folder):
    with Image.open(path := project / folder / "train/train_003.png") as image:
        image.paste("black", (10, 10, 13, 13))
        image.save(path)
    before = contents(project)
    with pytest.raises(InputError, match=r"1 training photos.*train_003"):
        resumed_steps(settings_of(project))
    assert contents(project) == before


def test_another_decoders_rounding_is_no_change(project):
    for path in project.glob("photos/train/*.png"):
        pixels = np.array(Image.open(path))
        pixels[..., :3] ^= 1
        Image.fromarray(pixels).save(path)
    assert resumed_steps(settings_of(project))[0] == 4


def rename_test_views(scene, names):
    transforms = json.loads((path := scene / "transforms_test.json").read_text())
    for frame, photo, name in zip(transforms["frames"], sorted(scene.glob("test/*")), names, strict=True):
        frame["file_path"] = f"test/{photo.rename(photo.with_stem(name)).name}"
    path.write_text(json.dumps(transforms))


def test_each_view_has_its_own_render(configure, tiny_scene, tmp_path):
    rename_test_views(scene := shutil.copytree(tiny_scene, tmp_path / "scene"), ["12:30", "12_30"])
    folder = train(configure(scene__path=scene)).folder
    assert sorted(os.listdir(folder / "renders/test")) == ["12:30.png", "12_30.png"]


def test_names_that_are_not_utf8(tiny_scene, tmp_path, capsys):
    name = os.fsdecode("café".encode("latin-1"))
    rename_test_views(scene := shutil.copytree(tiny_scene, tmp_path / name / "scene"), [name, "b"])
    run = tmp_path / name / "run"
    assert (
        main(["train", "--set", "model=voxel", "train.steps=2", f"scene.path={scene}", f"output={run}"]) == 0
    )
    assert main(["train", "--config", str(run / "config.yaml"), "--set", "train.steps=4", "--resume"]) == 0
    assert load_run(run, "cpu").metrics["steps"] == 4 and (run / f"renders/test/{name}.png").exists()
    print(name)
    assert "caf" in capsys.readouterr().out
