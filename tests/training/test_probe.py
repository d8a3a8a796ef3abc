"""The curves `psnr/train` and `psnr/test` mean the same for both fields."""

import io
import sys
from functools import partial

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tqdm import tqdm

from recon import SceneSettings, load_scene, train
from recon.calibration.corrections import CorrectedView, as_photographed
from recon.calibration.optics import COLUMNS, LOG_GAIN, VIGNETTE
from recon.data import Photo, View, loading, scene
from recon.points import PointField
from recon.training.metrics import evaluate
from recon.training.probe import Probe
from tests.export.helpers import Ball, random_splats, ring

GREY = (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    "field", [random_splats(), PointField(random_splats().gaussians, antialiased=True), Ball()]
)
@pytest.mark.parametrize("stride", [1, 3, 4])
def test_a_probe_has_the_pixels_of_a_full_render(field, stride):
    camera = ring(1)[0].cropped(3, 1, 61, 58)
    whole = field.render(camera, GREY).color
    view = View.from_photo("a", camera, Photo((255 * whole).round().byte()))
    probe = Probe.of(view, 61 * 58 // stride**2)
    rendering, target, score = probe.look(field, GREY)
    assert probe.stride == stride and score > 55 and target.std() > 0.02
    torch.testing.assert_close(rendering.color.clamp(0, 1), target, atol=0.005, rtol=0)


@pytest.mark.parametrize("stride", [1, 3])
def test_a_probe_of_a_new_view_has_its_vignette_and_exposure(stride):
    field, camera, row = random_splats(), ring(1)[0], np.zeros(COLUMNS)
    row[LOG_GAIN], row[VIGNETTE] = -0.3, -0.6
    view = CorrectedView("a", camera, None, row=row, given=lambda: photo)
    photo = Photo((255 * as_photographed(field.render(camera, GREY), view, GREY).color).round().byte())
    assert Probe.of(view, camera.width * camera.height // stride**2).look(field, GREY)[2] > 45


@pytest.mark.parametrize("model", ["points", "voxel"])
def test_the_curves_end_at_the_scores_of_their_splits(configure, model):
    run = train(configure(model=model, train__steps=40, scene__max_train_views=4, voxel__resolution=24))
    curves, photos = EventAccumulator(str(run.folder / "tensorboard")).Reload(), run.scene()
    for split, views in (("train", photos.train), ("test", photos.test)):
        score = np.mean([result.psnr for result in evaluate(run.field, views, run.background)])
        assert curves.Scalars(f"psnr/{split}")[-1].value == pytest.approx(score, abs=0.01)


def test_loading_photos_shows_progress_on_a_terminal(tiny_scene, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def undelayed(*arguments, **options):
        return partial(tqdm, *arguments, **options)(delay=0)

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    for module in (loading, scene):
        monkeypatch.setattr(module, "tqdm", undelayed)
    load_scene(SceneSettings(path=tiny_scene)).preload()
    assert "Checking photos" in terminal.getvalue() and "Reading photos" in terminal.getvalue()
