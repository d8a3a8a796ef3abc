"""A run in parts, on one process. test_distributed.py has two."""

import logging

import pytest
import torch

import recon
from recon.cli import main
from recon.errors import InputError
from recon.losses import Loss
from recon.partition import count
from recon.training import length, loop
from recon.training.loop import train
from recon.training.metrics import evaluate
from recon.training.run import load_run
from scripts.benchmarks.town import write_town
from tests.training.support import differences, signal_at, stored

STEPS = 40


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    write_town(folder, 49, width=24)
    return folder


@pytest.fixture
def settings(configure, town, monkeypatch):
    monkeypatch.setattr(loop, "survey", lambda job, choices: loop.Corrections())
    usual = {"model": "points", "scene__path": town, "points__parts": 2, "train__steps": STEPS}
    return lambda output="run", **overrides: configure(output, **usual | overrides)


def finished(folder):
    return (stored(folder)["learner"]["parts"]["done"] == 1).tolist()


def test_parts_make_one_run_that_evaluates_renders_and_exports(settings, tmp_path):
    run = train(settings(train__steps=600))
    whole = train(settings("whole", train__steps=400, points__parts=1))
    assert run.metrics["psnr"] > whole.metrics["psnr"] - 0.5
    assert finished(run.folder) == [True, True]

    opened = load_run(run.folder, "cpu")
    scores = [result.psnr for result in evaluate(opened.field, opened.scene().test, opened.background)]
    assert scores == pytest.approx([view["psnr"] for view in run.metrics["views"]], abs=1e-3)
    opened.export(tmp_path / "town.spz", antialiased=True)
    for path in (run.folder / "splats.ply", tmp_path / "town.spz"):
        assert len(recon.load_splats(path)) == run.field.primitives
    assert main(["render", str(run.folder), "--frames", "2", "--output", str(tmp_path / "frames")]) == 0
    assert len(list((tmp_path / "frames").rglob("*.png"))) == 2


def test_a_finished_part_is_not_trained_again_after_a_crash(settings):
    def crash(state):
        if state.step == STEPS - 2:
            raise MemoryError

    with pytest.raises(InputError, match="out of memory"):
        train(settings(), callback=crash)
    saved, steps = stored(settings().folder), []
    assert finished(settings().folder) == [True, False]
    run = train(settings(), resume=True, callback=lambda state: steps.append(state.step))
    assert STEPS / 2 < steps[0] == saved["position"]["step"] + 1
    before, after = (
        state["field"]["means"][state["parts"]["owners"] == 0]
        for state in (saved["learner"], stored(run.folder)["learner"])
    )
    assert len(before) and torch.equal(before, after)
    assert not differences(run.field.state_dict(), train(settings("unbroken")).field.state_dict())


def test_a_run_that_is_stopped_in_each_stage_ends_with_the_same_bits(settings):
    for step in (2, STEPS // 3, STEPS - 3):
        with pytest.raises(KeyboardInterrupt):
            train(settings(points__start="random"), resume=True, callback=signal_at(step))
        assert load_run(settings().folder, "cpu").field.primitives > 0
    resumed = train(settings(points__start="random"), resume=True)
    unbroken = train(settings("unbroken", points__start="random"))
    assert not differences(resumed.field.state_dict(), unbroken.field.state_dict())


def test_a_finished_run_can_be_lengthened(settings):
    short = train(settings()).metrics
    longer = train(settings(train__steps=4 * STEPS), resume=True)
    assert longer.metrics["psnr"] > short["psnr"] + 1 and finished(longer.folder) == [True, True]


def test_a_users_loss_knows_a_view_by_its_number_in_the_whole_scene(settings):
    seen = []

    def watching(inputs):
        seen.append((inputs.batch.views, inputs.batch.camera.position.tolist()))
        return 0.0

    views = train(settings(), losses=[Loss("watching", watching)]).scene().train
    assert len(seen) == STEPS
    assert all(views[number].camera.position.tolist() == position for number, position in seen)


def test_a_large_place_gets_parts_and_a_longer_run_unasked(settings, monkeypatch):
    monkeypatch.setattr(length, "planned_steps", lambda *_: 20)
    for name, value in {"USUAL_VIEWS": 14, "USUAL_COVERING": 1, "PART_VIEWS": 21}.items():
        monkeypatch.setattr(count, name, value)
    run = train(settings(points__parts=None, train__steps=None))
    assert finished(run.folder) == [True, True] and (run.step, run.settings.train.max_minutes) == (27, 30)
    budgeted = train(settings("budgeted", points__parts=None, points__max_points=200, train__steps=1))
    assert "parts" not in stored(budgeted.folder)["learner"]


def test_too_many_parts_are_refused_or_warned_of(settings, caplog):
    with pytest.raises(InputError, match=r"points\.parts is 99, for only 42 training photos"):
        train(settings(points__parts=99))
    with caplog.at_level(logging.WARNING, "recon"):
        train(settings("short", points__parts=4, train__steps=3))
    assert "too short for all of its parts" in caplog.text
