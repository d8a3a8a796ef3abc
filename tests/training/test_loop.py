"""The loop, on a toy model. Time is simulated, so nothing here depends on the machine's speed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recon.calibration.corrections import Corrections
from recon.data.formats import unposed
from recon.errors import InputError
from recon.training import clock, loop, results
from recon.training.checkpoint import checkpoint_paths
from recon.training.events import EventFile
from recon.training.loop import train
from recon.training.metrics import psnr
from recon.training.results import render_path
from recon.training.run import load_run
from tests.training.support import signal_at, stored
from tests.training.toy import ToyField, ToyLearner

pytestmark = pytest.mark.usefixtures("toy")


@pytest.fixture
def time(monkeypatch):
    """`time.charge(owner, name, seconds)` makes each call of a function take that long, and counts it."""
    time = SimpleNamespace(now=1.0, spent={})

    def charge(owner, name, seconds):
        function = getattr(owner, name)

        def slow(*args, **kwargs):
            time.now += seconds
            time.spent[name] = time.spent.get(name, 0) + seconds
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, slow)

    time.charge = charge
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: time.now))
    return time


def events(run_folder):
    return EventAccumulator(str(run_folder / "tensorboard"), {"scalars": 0, "images": 0}).Reload()


def test_the_run_folder(configure):
    run = train(configure())
    metrics = json.loads((run.folder / "metrics.json").read_text())
    keys = {"psnr", "ssim", "views", "steps", "train_seconds", "peak_memory_mb", "backend", "primitives"}
    keys |= {"psnr_aligned", "ssim_aligned", "peak_reserved_mb", "stage_seconds"}
    assert metrics.keys() == keys and (metrics["steps"], metrics["primitives"]) == (8, 1)
    assert metrics["psnr"] == pytest.approx(np.mean([view["psnr"] for view in metrics["views"]]))
    for view, row in zip(run.scene().test, metrics["views"], strict=True):
        image = torch.from_numpy(np.array(Image.open(run.folder / f"renders/test/{row['name']}.png"))) / 255
        assert psnr(image, view.photo().composite(run.background)) == pytest.approx(row["psnr"], abs=0.05)
    assert stored(run.folder)["learner"]["history"] == [(step, step / 8) for step in range(8)]

    tags = events(run.folder).Tags()
    assert {"psnr/train", "psnr/test", "loss/total", "run/step_ms", "rates/color"} <= set(tags["scalars"])
    assert {"scene/cameras", "test/preview", "test/final_1", "slice"} <= set(tags["images"])
    assert "test/preview_normals" in tags["images"]
    assert tags["histograms"] == ["colors"]


def test_a_gpus_reserved_memory_is_reported_beside_its_tensors(configure, monkeypatch):
    assert train(configure("host")).metrics["peak_reserved_mb"] is None
    job = loop._job
    monkeypatch.setattr(loop, "_job", lambda *given: replace(job(*given), device=torch.device("cuda", 0)))
    monkeypatch.setattr(loop, "_surveyed", lambda *_: Corrections())
    monkeypatch.setattr(loop.devices, "synchronize", lambda _: None)
    monkeypatch.setattr(loop, "make_learner", lambda settings, job, *_: ToyLearner(None, job))
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 3 * 2**20)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 5 * 2**20)
    run = train(configure())
    for key, megabytes in (("peak_memory_mb", 3), ("peak_reserved_mb", 5)):
        assert run.metrics[key] == events(run.folder).Scalars(f"run/{key}")[-1].value == megabytes


def test_the_learner_is_never_given_a_test_view(configure, monkeypatch):
    jobs, make = [], loop.make_learner
    monkeypatch.setattr(
        loop, "make_learner", lambda settings, job, *_: jobs.append(job) or make(settings, job)
    )
    run = train(configure(train__batches_per_step=3))
    assert (len(jobs[0].scene.train), jobs[0].scene.test, jobs[0].batches_per_step) == (8, [], 3)
    assert len(run.test_cameras) == 2


def test_each_stage_has_its_own_seconds_summed_over_resumes(configure, tiny_scene, time, monkeypatch):
    """Estimating poses takes 100 s, and finding them in the cache 1 s."""
    load, costs = loop.load_scene, iter([100, 1, 100])

    def estimate_poses(footage, masks):
        time.now += next(costs)
        return SimpleNamespace(folder=tiny_scene)

    def load_scene(*arguments):
        with pytest.raises(InputError, match="damaged"):  # there are none, so the scene's own stand in
            unposed.read(tiny_scene / "train")
        time.now += 20
        return load(*arguments)

    monkeypatch.setattr(unposed, "time", clock.time)
    monkeypatch.setattr(unposed, "estimate_poses", estimate_poses)
    monkeypatch.setattr(loop, "load_scene", load_scene)
    time.charge(loop, "_surveyed", 7)
    time.charge(ToyLearner, "step", 0.5)
    time.charge(results, "_evaluate", 3)
    with pytest.raises(KeyboardInterrupt):
        train(configure(), callback=signal_at(3))
    metrics = train(configure(), resume=True).metrics
    expected = {"poses": 101, "loading": 40, "calibration": 7, "training": 4, "evaluation": 3}
    assert metrics["stage_seconds"] == expected and metrics["train_seconds"] == 11
    assert train(configure("another")).metrics["stage_seconds"] == expected | {"poses": 100, "loading": 20}


def test_a_scene_without_test_views(configure, tiny_scene, tmp_path):
    scene = shutil.copytree(tiny_scene, tmp_path / "scene", ignore=shutil.ignore_patterns("*test*"))
    run = train(configure(scene__path=scene, scene__test_every=0))
    assert (run.metrics["psnr"], run.metrics["views"]) == (None, [])


def test_a_run_opens_from_another_folder_without_its_photos(configure, tiny_scene, tmp_path):
    scene = shutil.copytree(tiny_scene, tmp_path / "scene")
    run = train(configure(scene__path=scene))
    shutil.rmtree(scene)
    moved = run.folder.rename(tmp_path / "moved [1]")
    for path in (moved, moved / "checkpoints", checkpoint_paths(moved)[8]):
        loaded = load_run(path, "cpu")
        assert torch.equal(loaded.field.color, run.field.color) and loaded.folder == moved
        assert loaded.transform.to_dict() == run.transform.to_dict()
        assert all(
            camera.to_dict() == run.test_cameras[name].to_dict()
            for name, camera in loaded.test_cameras.items()
        )


@pytest.mark.parametrize("minutes", [0.5, 1.02, 10])
def test_the_time_limit_holds_and_chores_take_little_of_it(configure, time, minutes):
    limit = 60 * minutes
    time.charge(ToyLearner, "__init__", 3)
    time.charge(ToyLearner, "step", limit / 300)
    time.charge(ToyLearner, "report", 0.05)
    time.charge(ToyField, "render", 0.3)
    time.charge(loop, "save_checkpoint", 2)
    chores = []
    run = train(
        configure(train__max_minutes=minutes),
        callback=lambda state: chores.append(state.seconds - time.spent["step"] - 3),
    )
    assert 0.97 * limit < run.metrics["train_seconds"] <= limit
    assert 0 < chores[-1] < 0.02 * limit
    progress = [progress for _, progress in stored(run.folder)["learner"]["history"]]
    assert progress == sorted(progress) and progress[:2] == [0, 0] and 0.97 < progress[-1] < 1


@pytest.mark.parametrize("fog_seconds", [0, 0.03])
def test_scores_and_the_preview_stay_fresh_in_a_short_run(configure, time, monkeypatch, fog_seconds):
    time.charge(ToyLearner, "step", 0.02)
    states, render = [], ToyField.render

    def slow_at_first(*arguments):
        time.now += 0.003 + fog_seconds * (len(states) < 200)
        return render(*arguments)

    monkeypatch.setattr(ToyField, "render", slow_at_first)
    logged = events(train(configure(train__steps=1500), callback=states.append).folder)
    steps = [event.step for event in logged.Scalars("psnr/test")]
    assert (
        steps == [event.step for event in logged.Scalars("psnr/train")] and np.diff([0, *steps]).max() < 400
    )
    assert [event.step for event in logged.Images("test/preview")] == steps
    assert states[749].seconds_left == pytest.approx(15, abs=0.5)
    assert states[-2].psnr["test"] == pytest.approx(logged.Scalars("psnr/test")[-2].value)


@pytest.mark.parametrize("length", [{"train__max_minutes": 1}, {"train__steps": 600}])
@pytest.mark.parametrize("render_seconds", [0.004, 0.009])
def test_a_costly_preview_leaves_a_one_minute_run_its_curve(configure, time, length, render_seconds):
    time.charge(ToyLearner, "step", 0.1)
    time.charge(ToyField, "render", render_seconds)
    time.charge(ToyField, "render_surface", 0.13)
    run = train(configure(**length))
    logged = events(run.folder)
    steps = [event.step for event in logged.Scalars("psnr/test")]
    assert len(steps) > 12 and np.diff([0, *steps]).max() < 60 and len(logged.Images("test/preview")) > 3
    assert time.spent["step"] > 0.97 * run.metrics["train_seconds"]


def test_one_slow_write_does_not_silence_the_log(configure, time, monkeypatch):
    time.charge(ToyLearner, "step", 0.1)
    scalars = EventFile.scalars

    def stalling(file, step, values):
        time.now += 2 * ("loss/total" in values and step < 5)
        scalars(file, step, values)

    monkeypatch.setattr(EventFile, "scalars", stalling)
    logged = events(train(configure(train__steps=100)).folder).Scalars("loss/total")
    assert np.diff([event.step for event in logged]).max() < 50


@pytest.mark.parametrize(("step_seconds", "steps"), [(0.01, 50), (2.0, 29)])
def test_with_both_limits_the_nearer_one_ends_the_run(configure, time, step_seconds, steps):
    time.charge(ToyLearner, "step", step_seconds)
    run = train(configure(train__max_minutes=1, train__steps=50))
    assert run.step == steps and stored(run.folder)["learner"]["history"][-1][1] > 0.9


def test_one_slow_step_does_not_end_the_run_early(configure, time):
    time.charge(ToyLearner, "step", 0.25)

    def upsample(state):
        time.now += 20 * (state.step == 100)

    assert 59 < train(configure(train__max_minutes=1), callback=upsample).metrics["train_seconds"] <= 60


def test_a_callback_costs_time_unless_it_pauses_the_clock(configure, time):
    seen = []

    def callback(state):
        seen.append((state.step, state.progress, state.seconds))
        time.now += 1
        with state.paused(), state.paused():
            time.now += 100

    run = train(configure(train__steps=4), callback=callback)
    assert seen == [(1, 0.25, 0), (2, 0.5, 1), (3, 0.75, 2), (4, 1, 3)]
    assert run.metrics["train_seconds"] == 4


def test_a_resumed_run_has_only_the_time_that_was_left(configure, time):
    time.charge(ToyLearner, "step", 1)
    settings = configure(train__max_minutes=0.5)
    with pytest.raises(KeyboardInterrupt):
        train(settings, callback=signal_at(10))
    time.now += 1000
    run = train(settings, resume=True)
    assert (run.step, run.metrics["train_seconds"]) == (29, 29)


def test_curves_continue_and_drop_what_a_crash_lost(configure, time):
    time.charge(ToyLearner, "step", 1)
    settings = configure(train__steps=12, train__checkpoint_seconds=5)
    with pytest.raises(ZeroDivisionError):
        train(settings, callback=lambda state: 1 / (state.step - 8))
    assert list(checkpoint_paths(settings.folder)) == [5]
    run = train(settings, resume=True)
    assert [event.step for event in events(run.folder).Scalars("loss/total")] == list(range(1, 13))


def test_running_out_of_memory_names_the_settings(configure, monkeypatch):
    monkeypatch.setattr(ToyLearner, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"new run.*voxel\.max_voxels.*scene\.downscale"):
        train(configure())


def test_a_budget_that_cannot_fit_is_refused_and_the_folder_stays_usable(configure):
    with pytest.raises(InputError, match=r"GiB.*points\.max_points"):
        train(configure(model="points", points__max_points=2**31 - 1))
    assert train(configure()).step == 8


@pytest.mark.parametrize("name", ["../../x", "/etc/x", "..\\..\\x", "C:/x", "..", "a/../../x"])
def test_no_view_name_leaves_the_folder(name):
    assert render_path(Path("/run"), name).resolve().is_relative_to("/run")
