"""Seeded runs of a fixed length on real scenes, scored on the suite's validation views."""

import os

import pytest

from recon.points.budget import BudgetRule
from recon.voxel.rates import Rates as VoxelRates
from scripts.benchmarks.validation import scene_settings, train_and_score
from tests.training.support import use_parts

pytestmark = pytest.mark.skipif("RECON_SCENES" not in os.environ, reason="RECON_SCENES is not set")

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


def loss(model, case, changes=None):
    settings = scene_settings(case, small=True) | {
        "model": model,
        "train.steps": STEPS,
        "train.device": "cpu",
    }
    return RECORDED[model, case] - train_and_score(settings | (changes or {})).psnr


@pytest.mark.parametrize(("model", "case"), RECORDED)
def test_the_defaults_keep_their_quality(model, case):
    assert loss(model, case) < ALLOWED_LOSS


def test_a_tripled_rate_fails_a_floor():
    assert loss("voxel", "horns", {"optimizer.rates.density": 3 * VoxelRates.density_rate}) > ALLOWED_LOSS


def test_a_halved_budget_fails_a_floor(monkeypatch):
    use_parts(monkeypatch, budget=BudgetRule(BudgetRule.points / 2, BudgetRule.points_a_pixel / 2))
    assert loss("points", "garden") > ALLOWED_LOSS
