"""Seeded runs of a fixed length on real scenes, scored on the suite's validation views."""

import os
from dataclasses import replace
from unittest import mock

import pytest

from recon.points.recipe import Recipe as PointRecipe
from recon.voxel.rates import Rates as VoxelRates
from scripts.validation import scene_settings, train_and_score

pytestmark = pytest.mark.skipif("RECON_SCENES" not in os.environ, reason="RECON_SCENES is not set")

STEPS = 1000
ALLOWED_LOSS = 0.25  # dB
RECORDED = {  # PSNR
    ("points", "lego"): 32.28,
    ("points", "garden"): 28.73,
    ("points", "horns"): 29.79,
    ("voxel", "lego"): 32.72,
    ("voxel", "garden"): 26.12,
    ("voxel", "horns"): 26.47,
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


def test_a_halved_budget_fails_a_floor():
    half = replace(
        PointRecipe(), budget=PointRecipe.budget / 2, points_a_pixel=PointRecipe.points_a_pixel / 2
    )
    with mock.patch("recon.points.learner.Recipe", return_value=half):
        assert loss("points", "garden") > ALLOWED_LOSS
