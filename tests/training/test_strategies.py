"""A user's own densification, under the loop."""

import math
import re
import runpy
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch

from recon import InputError, load_run, train
from recon.field.protocol import Job
from recon.points import PointLearner, PointSettings, strategy
from recon.points.parts import Parts
from recon.points.strategy import Strategy
from recon.training.migrations import migrated
from recon.training.settings import as_scene_file
from tests.field.scenes import ball_scene, fit
from tests.points.strategies import Splitting
from tests.training.support import SMALL, contents, differences, signal_at, stored

ROOT = Path(__file__).parents[2]
EXAMPLE, DOCS = ROOT / "examples" / "mcmc.py", (ROOT / "docs" / "strategies.md").read_text(encoding="utf-8")
POINTS = SMALL["points"] | {"train__steps": 35}


def learner_with(rule, **settings):
    job = Job(ball_scene(), steps=1000)
    return PointLearner(PointSettings(max_points=200, **settings), job, parts=Parts(strategy=rule))


def test_a_strategy_resumes_bit_for_bit_and_only_with_itself(configure):
    unbroken = train(configure("unbroken", **POINTS), strategy=Splitting())
    settings = configure("broken", **POINTS)
    with pytest.raises(KeyboardInterrupt):
        train(settings, strategy=Splitting(), callback=signal_at(14))
    before = contents(settings.folder / "checkpoints")
    with pytest.raises(InputError, match="strategy Splitting, not DefaultStrategy"):
        train(settings, resume=True)
    assert contents(settings.folder / "checkpoints") == before
    assert load_run(settings.folder).field.primitives == 150 + 5

    train(settings, resume=True, strategy=Splitting())
    state = stored(settings.folder)["learner"]
    assert not differences(state, stored(unbroken.folder)["learner"])
    assert state["strategy"]["state"]["batches"] == 30 and unbroken.field.primitives == 150 + 15
    assert state["strategy"]["state"]["generations"].sum() >= 30


@pytest.mark.parametrize(
    ("model", "rule", "message"), [("voxel", Splitting(), "model: points"), ("points", Splitting, "instance")]
)
def test_a_strategy_that_cannot_be_used_is_refused(configure, model, rule, message):
    with pytest.raises(InputError, match=message):
        train(configure(**SMALL[model]), strategy=rule)


@dataclass
class Held:
    value: object


@pytest.mark.parametrize("state", [{"count": 1}, Held(Path()), Held(torch.zeros(3))])
def test_a_state_that_a_checkpoint_cannot_hold_is_refused_before_the_first_step(state):
    class Odd(Strategy):
        def start(self, cloud, confidence, context):
            return state

    with pytest.raises(InputError, match="must be"):
        learner_with(Odd())


def test_measures_are_of_this_batchs_screen(backend):
    class Watching(Strategy):
        measures = 1

        def measure(self, splats):
            places = splats.camera.project(learner.cloud.gaussians.means)[0]
            torch.testing.assert_close(splats.positions[splats.seen], places[splats.seen], atol=1e-3, rtol=0)
            assert splats.on_screen[splats.seen].all() and splats.position_gradients[splats.seen].any()
            return splats.seen

    learner = learner_with(Watching())
    fit(learner, 3)
    statistics = learner.cloud.take_statistics()
    assert torch.equal(statistics.measured[:, 0], statistics.views) and statistics.views.max() == 3
    assert statistics.weight.sum() > 0 and statistics.steps == 3 and learner.cloud.steps_gathered == 0


def test_the_3dgs_presets_older_checkpoints_keep_their_gradients():
    old = torch.load(ROOT / "tests" / "fixtures" / "checkpoints" / "points-v2.pt", weights_only=True)
    old["settings"]["points"]["preset"] = "3dgs"
    sums, job = old["learner"]["statistics"], Job(ball_scene(), steps=1)
    parts = Parts(strategy=strategy.PublishedStrategy())
    learner = PointLearner(PointSettings(), job, migrated(old)["learner"], parts)
    statistics = learner.cloud.take_statistics()
    assert torch.equal(statistics.measured, torch.stack([statistics.error, statistics.views], 1))
    assert torch.equal(statistics.table, sums) and statistics.steps == old["learner"]["gathered"]


def test_the_manual_names_everything_public_and_its_example_runs(configure):
    assert all(re.search(rf"`{name}\b", DOCS) for name in strategy.__all__)
    names = {"settings": configure(**POINTS | {"train__steps": 110})}
    exec(re.search(r"```python\n(.*?)```", DOCS, re.DOTALL)[1], names)
    assert stored(names["run"].folder)["learner"]["strategy"]["state"]["splits"] > 0
    assert 150 < names["run"].field.primitives <= 300


def test_mcmc_grows_to_its_cap_and_learns(configure, tmp_path, monkeypatch, capsys):
    untrained = train(configure("untrained", **POINTS | {"train__steps": 1})).metrics["psnr"]
    monkeypatch.setattr(sys, "argv", ["mcmc.py", str(file := tmp_path / "scene.yaml")])
    file.write_text(as_scene_file(settings := configure(**POINTS | {"train__steps": 400})))
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > untrained + 5
    assert load_run(settings.folder).field.primitives == int(1.05 * int(1.05 * int(1.05 * 150)))


def test_mcmc_moves_the_dead_to_the_living_by_the_papers_formula_and_keeps_to_the_budget():
    learner = learner_with(mcmc := runpy.run_path(str(EXAMPLE))["MCMC"]())
    cloud, context = learner.cloud, replace(learner._context, fixed_points=98).at(99, 0.1)
    opacities = torch.tensor([0.001] * 90 + [0.5, 0.95] * 5)
    cloud.gaussians.opacity_logits[:, 0], cloud.gaussians.sh_dc[:, 0] = opacities.logit(), torch.arange(100)
    before = cloud.gaussians.map(torch.clone)
    mcmc.before_step(cloud, None, context)

    parents = cloud.gaussians.sh_dc[:, 0].long()
    assert len(cloud) == context.budget == 102 and parents.min() == 90
    for row, parent in enumerate(parents):
        old, n = float(opacities[parent]), int((parents == parent).sum())
        new = 1 - (1 - old) ** (1 / n)
        terms = [(i, k) for i in range(1, n + 1) for k in range(i)]
        total = sum(math.comb(i - 1, k) * (-1) ** k * new ** (k + 1) / math.sqrt(k + 1) for i, k in terms)
        assert float(cloud.gaussians.opacity_logits[row].sigmoid()) == pytest.approx(new, rel=1e-4)
        torch.testing.assert_close(
            cloud.gaussians.log_scales[row], before.log_scales[parent] + math.log(old / total)
        )


def test_mcmc_shakes_only_faint_gaussians_along_their_long_axes():
    learner = learner_with(mcmc := runpy.run_path(str(EXAMPLE))["MCMC"]())
    gaussians = learner.cloud.gaussians
    gaussians.opacity_logits[:50], gaussians.opacity_logits[50:] = -8, 0
    gaussians.log_scales[:] = torch.tensor([0.01, 1e-4, 1e-4]).log()
    before = gaussians.means.clone()
    mcmc.after_step(learner.cloud, None, learner._context)
    moves = ((gaussians.means - before)[:, None] @ strategy.rotation_matrices(gaussians.quaternions))[:, 0]
    assert moves[:50, 0].std() > 0.02 and moves[:50, 1:].abs().max() < 1e-4 and not moves[50:].any()
