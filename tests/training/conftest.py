import pytest

from recon.demo.scene import write_demo_scene
from recon.training.models import MODELS
from recon.training.settings import load_settings
from tests.training.support import shrink_recipes


@pytest.fixture(scope="session")
def tiny_scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene") / "still life"
    write_demo_scene(folder, size=24, train_views=8, test_views=2)
    return folder


@pytest.fixture
def configure(tiny_scene, tmp_path):
    """Settings for the tiny scene. `a__b=1` sets `a.b`, and `output` is a name in the test's own folder."""

    def settings(output="run", **overrides):
        values = {
            "model": "voxel",
            "scene.path": tiny_scene,
            "output": tmp_path / output,
            "train.device": "cpu",
        }
        if "train__max_minutes" not in overrides:
            values["train.steps"] = 8
        return load_settings(None, values | {key.replace("__", "."): x for key, x in overrides.items()})

    return settings


@pytest.fixture
def small_recipes(monkeypatch):
    shrink_recipes(monkeypatch)


@pytest.fixture
def toy(monkeypatch):
    """Puts the toy in the voxel model's place."""
    monkeypatch.setitem(MODELS, "voxel", ("tests.training.toy", "ToyField", "ToyLearner"))
