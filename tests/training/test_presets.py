"""The published recipes."""

from dataclasses import replace

import pytest
import torch

from recon.data.scene import Points
from recon.field.protocol import Job
from recon.points import PointLearner, PointSettings, parts
from recon.points.strategy import PublishedStrategy
from recon.training.length import with_length
from recon.training.loop import train
from recon.voxel.published import DVGO
from tests.field.scenes import ball_scene, fit, novel_psnr
from tests.points.clouds import random_cloud
from tests.training.support import differences, signal_at, stored
from tests.voxel.recipes import voxel_recipe

PRESETS = {
    "points": {"model": "points", "points__preset": "3dgs", "points__max_points": 400},
    "voxel": {"model": "voxel", "voxel__preset": "dvgo", "voxel__resolution": 16},
}


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    def quick(job):
        published = parts.published_parts(job)
        initializer = replace(published.initializer, most_random=200)
        strategy = PublishedStrategy(interval=10, densify_from=10, reset_interval=40)
        return replace(published, initializer=initializer, strategy=strategy)

    monkeypatch.setitem(parts.PRESETS, "3dgs", quick)
    small = voxel_recipe(DVGO, coarse_resolution=8, first_rays=256, fog_density=1e-2)
    monkeypatch.setattr("recon.voxel.learner.DVGO", small)


def splatting(steps):
    scene = replace(ball_scene(), points=Points(random_cloud(100, spread=0.2).means))
    return PointLearner(PointSettings(preset="3dgs"), Job(scene, steps=steps))


@pytest.mark.parametrize(("model", "steps"), [("points", 30_000), ("voxel", 25_000)])
def test_a_preset_has_its_published_length_unless_given_another(configure, model, steps):
    given = (configure(**PRESETS[model], train__max_minutes=limit) for limit in (None, 2))
    free, timed = (with_length(settings, ball_scene().train) for settings in given)
    assert (free.train.steps, free.train.seconds) == (steps, None)
    assert (timed.train.steps, timed.train.seconds) == (None, 120)


def test_splatting_is_antialiased_only_if_asked(configure):
    assert configure(model="points").points.antialiased
    assert not configure(**PRESETS["points"]).points.antialiased and not splatting(1).field.antialiased
    assert configure(**PRESETS["points"], points__antialiased=True).points.antialiased


@pytest.mark.parametrize("model", PRESETS)
def test_a_preset_resumes_bit_for_bit(configure, model):
    unbroken, broken = (configure(name, **PRESETS[model], train__steps=90) for name in ("unbroken", "broken"))
    with pytest.raises(KeyboardInterrupt):
        train(broken, callback=signal_at(25))
    states = [stored(train(settings, resume=True).folder)["learner"] for settings in (unbroken, broken)]
    assert not differences(*states)


def test_splatting_densifies_in_the_first_half_and_resets_opacity():
    learner, counts, opacities = splatting(100), [], []
    for step in range(100):
        learner.step(step, step / 100)
        counts.append(learner.field.primitives)
        opacities.append(float(learner.field.gaussians.opacity_logits.sigmoid().max()))
    assert counts[9] == 100 < counts[10] < counts[40] == counts[-1]
    assert opacities[39] > 0.1 and opacities[40] < 0.012
    events = learner.report().scalars
    clones, splits, prunes = (events[f"densification/{name}"] for name in ("clones", "splits", "prunes"))
    assert counts[-1] == 100 + clones + splits - prunes


def test_splatting_learns_with_the_published_rates():
    learner = splatting(300)
    before = novel_psnr(learner.field)
    assert novel_psnr(fit(learner, 300)) > before + 5
    rates = learner.report().scalars
    positions = torch.tensor([view.camera.position.tolist() for view in ball_scene().train])
    extent = 1.1 * float((positions - positions.mean(0)).norm(dim=1).max())
    assert rates["rates/means"] == pytest.approx(1.6e-6 * extent, rel=0.03)
    assert (rates["rates/sh_dc"], rates["rates/sh_rest"]) == (2.5e-3, 2.5e-3 / 20)


def test_dvgo_keeps_its_batch_size_and_ends_at_a_tenth_of_its_rates(configure):
    state = stored(train(configure(**PRESETS["voxel"], train__steps=90)).folder)["learner"]
    assert state["batch_rays"] == 256
    assert state["lattice"]["tables"]["params"]["density"]["lr"] == pytest.approx(0.01, rel=0.05)
