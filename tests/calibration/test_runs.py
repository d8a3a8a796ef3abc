"""Corrections in a whole run: stored, resumed, written out and reported."""

import json
import logging
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recon import SceneSettings, load_run, load_scene, load_settings, train
from recon.cli import main
from recon.data.camera import Lens
from tests.calibration.captures import (
    degrees_apart,
    shaken,
    shrink_survey,
    sound_scene,
    with_cameras,
    with_photos,
    written,
)
from tests.training.support import SMALL, differences, shrink_recipes, signal_at, stored


def input_cameras(path):
    scene = load_scene(SceneSettings(path=path, test_every=0))
    return [scene.transform.to_input(view.camera) for view in scene.train]


@pytest.mark.parametrize(
    "lens",
    [Lens(), Lens("opencv", (0.1, 0, 0.01)), Lens("opencv", (0.1,) * 8), Lens("fisheye", (0.1, 0, 0, 0.01))],
)
def test_written_cameras_read_back(lens, tmp_path):
    scene = sound_scene(4)
    cameras = [replace(view.camera, lens=lens, cx=40) for view in scene.train]
    for found, given in zip(
        input_cameras(written(with_cameras(scene, cameras), tmp_path)), cameras, strict=True
    ):
        assert found.intrinsics == given.intrinsics
        np.testing.assert_allclose(found.world_from_camera, given.world_from_camera, atol=1e-9)


@pytest.mark.parametrize("model", SMALL)
def test_a_corrected_run_resumes_and_hands_its_cameras_on(model, tmp_path, monkeypatch, caplog):
    shrink_recipes(monkeypatch)
    shrink_survey(monkeypatch)
    truth = [view.camera for view in sound_scene().train]
    photos = written(with_cameras(sound_scene(), shaken(truth)), tmp_path)

    def settings(name):
        values = {key.replace("__", "."): value for key, value in SMALL[model].items()}
        values |= {"scene.path": photos, "train.steps": 12, "train.device": "cpu", "refine.poses": True}
        return load_settings(None, values | {"output": tmp_path / name})

    with caplog.at_level(logging.INFO, "recon"):
        run = train(settings("whole"))
    with pytest.raises(KeyboardInterrupt):
        train(settings("resumed"), callback=signal_at(5))
    monkeypatch.setattr("recon.training.loop.survey", None)
    train(settings("resumed"), resume=True)
    assert not differences(*(stored(tmp_path / name)["learner"] for name in ("whole", "resumed")))

    trained = [camera for n, camera in enumerate(truth) if n % 8]
    assert degrees_apart(input_cameras(run.folder / "transforms.json"), trained).mean() < 0.2
    reopened = load_run(run.folder)
    assert degrees_apart(list(reopened.train_cameras.values()), trained).mean() < 0.2
    assert degrees_apart([view.camera for view in reopened.scene().train], trained).mean() < 0.2

    other = with_cameras(reopened.scene(), truth[:14])
    assert reopened.corrected(other) is other

    metrics = json.loads((run.folder / "metrics.json").read_text())
    assert all(row["psnr_aligned"] > row["psnr"] for row in [metrics, *metrics["views"]])
    assert main(["eval", str(run.folder), "--json", str(tmp_path / "scores.json")]) == 0
    (scores,) = json.loads((tmp_path / "scores.json").read_text())
    assert all(scores[key] == pytest.approx(metrics[key], abs=1e-3) for key in ("psnr", "psnr_aligned"))
    assert "Cameras were turned by" in caplog.text
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert "refine/turn_degrees" in events.Tags()["histograms"]


def test_the_cost_of_a_size_limit_starts_from_the_score_of_a_corrected_run(tmp_path, monkeypatch, caplog):
    shrink_survey(monkeypatch)
    across = torch.linspace(-1, 1, 96).square()
    vignette = 1 - 0.25 * (across[:, None, None] + across[:, None])
    photos = written(with_photos(sound_scene(), lambda n, camera, pixels: pixels * vignette), tmp_path)
    values = {"scene.path": photos, "train.steps": 150, "refine.exposure": True, "output": tmp_path / "run"}
    run = train(load_settings(None, values))
    with caplog.at_level(logging.INFO, "recon"):
        run.export(tmp_path / "small.spz", max_mb=0.01)
    before = re.search(r"went from (\S+) to", caplog.text)[1]
    assert float(before) == pytest.approx(run.metrics["psnr"], abs=0.02)
