"""Seeded runs of a fixed length: on the demo scene, and on real scenes with the suite's validation views."""

import os

import pytest

from recon.demo.scene import write_demo_scene
from recon.points.budget import BudgetRule
from recon.voxel.rates import Rates as VoxelRates
from scripts.benchmarks.validation import scene_settings, train_and_score
from tests.training.support import use_parts

needs_scenes = pytest.mark.skipif(
    "RECON_SCENES" not in os.environ,
    reason="Quality on real scenes was NOT checked. Set RECON_SCENES to the folder of those in "
    "docs/benchmarks.md#scenes",
)

DEMO_STEPS = 400
DEMO_ALLOWED_LOSS = 0.3  # dB. Seeds differ from the mean by up to 0.11, and other processors may as much
DEMO_RECORDED = {"points": 28.39, "voxel": 25.90}  # PSNR, the mean of seeds 0 to 3
TRIPLED_RATE = {"optimizer.rates.density": 3 * VoxelRates.density_rate}

STEPS = 1000
ALLOWED_LOSS = 0.25  # dB
RECORDED = {  # PSNR
    ("points", "lego"): 33.98,
    ("points", "garden"): 29.96,
    ("points", "horns"): 31.48,
    ("points", "casual/room"): 33.66,
    ("points", "casual/bottle"): 36.10,
    ("voxel", "lego"): 32.40,
    ("voxel", "garden"): 27.84,
    ("voxel", "horns"): 27.45,
    ("voxel", "casual/room"): 30.71,
    ("voxel", "casual/bottle"): 34.19,
}


@pytest.fixture(scope="module")
def demo_loss(tmp_path_factory):
    write_demo_scene(scene := tmp_path_factory.mktemp("floors"), size=64, train_views=24, test_views=4)

    def loss(model, changes):
        settings = {"model": model, "scene.path": scene, "train.steps": DEMO_STEPS, "train.device": "cpu"}
        return DEMO_RECORDED[model] - train_and_score(settings | changes, test_views=True).psnr

    return loss


@pytest.mark.parametrize("model", DEMO_RECORDED)
def test_the_defaults_keep_their_quality_on_the_demo_scene(demo_loss, model):
    assert demo_loss(model, {}) < DEMO_ALLOWED_LOSS


@pytest.mark.parametrize(
    ("model", "change"), [("points", {"optimizer.rate_matrix": False}), ("voxel", TRIPLED_RATE)]
)
def test_a_bad_change_fails_a_floor_on_the_demo_scene(demo_loss, model, change):
    assert demo_loss(model, change) > DEMO_ALLOWED_LOSS


def loss(model, case, changes=None):
    settings = scene_settings(case, small=True) | {
        "model": model,
        "train.steps": STEPS,
        "train.device": "cpu",
    }
    return RECORDED[model, case] - train_and_score(settings | (changes or {})).psnr


@needs_scenes
@pytest.mark.parametrize(("model", "case"), RECORDED)
def test_the_defaults_keep_their_quality(model, case):
    assert loss(model, case) < ALLOWED_LOSS


@needs_scenes
def test_a_tripled_rate_fails_a_floor():
    assert loss("voxel", "horns", TRIPLED_RATE) > ALLOWED_LOSS


@needs_scenes
def test_a_halved_budget_fails_a_floor(monkeypatch):
    use_parts(monkeypatch, budget=BudgetRule(BudgetRule.points / 2, BudgetRule.points_a_pixel / 2))
    assert loss("points", "garden") > ALLOWED_LOSS
