"""Both real fields under the loop: resuming, and the stored format."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from recon.errors import InputError
from recon.points.budget import BudgetRule
from recon.points.strategy import DefaultStrategy
from recon.training.checkpoint import VERSION, checkpoint_path
from recon.training.loop import train
from recon.training.models import MODELS
from recon.training.run import load_run
from recon.training.settings import dotted, load_settings
from tests.training.support import SMALL, differences, leaves, signal_at, stored, use_parts
from tests.voxel.recipes import voxel_recipe

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
STORED = [f"{model}-v{version}" for model in MODELS for version in range(1, VERSION + 1)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.usefixtures("small_recipes")
def test_a_run_stopped_again_and_again_ends_where_an_unbroken_one_does(configure, model):
    options, sizes = SMALL[model] | {"train__steps": 140}, []
    unbroken = train(
        configure("unbroken", **options), callback=lambda state: sizes.append(state.field.primitives)
    )
    resizes = [step for step in range(2, 139) if sizes[step] != sizes[step - 1]]
    assert len(resizes) >= 2, "the run should cross densification or upsampling"

    settings = configure("broken", **options)
    for step in sorted({2, resizes[0], resizes[0] + 1, 61, resizes[-1] - 3, 131}):
        with pytest.raises(KeyboardInterrupt):
            train(settings, resume=True, callback=signal_at(step))
    broken = train(settings, resume=True)
    assert not differences(stored(broken.folder)["learner"], stored(unbroken.folder)["learner"])
    assert broken.metrics["views"] == unbroken.metrics["views"]
    assert (broken.folder / "splats.ply").exists() == (model == "points")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.usefixtures("small_recipes")
def test_test_photos_and_previews_leave_no_trace_in_the_model(
    configure, tiny_scene, tmp_path, monkeypatch, model
):
    options = SMALL[model] | {"train__steps": 10}
    plain = train(configure("plain", **options))
    scene = shutil.copytree(tiny_scene, tmp_path / "scene")
    for path in scene.glob("test/*.png"):
        Image.new("RGB", (24, 24), "red").save(path)
    monkeypatch.setattr("recon.training.clock.Chore.due", lambda *_: True)
    watched = train(configure("watched", scene__path=scene, **options))
    assert not differences(stored(watched.folder)["learner"], stored(plain.folder)["learner"])
    assert watched.metrics["psnr"] != plain.metrics["psnr"]


@pytest.mark.parametrize("model", MODELS)
def test_a_lengthened_run_warms_up_and_grows_to_the_size_of_a_fresh_one(configure, monkeypatch, model):
    sizes = {"coarse_resolution": 8, "samples": 3000, "cells": 20_000}
    limited_by_steps = partial(voxel_recipe, **sizes, least_width=0, least_pixels=0, full_rate_batches=20)
    use_parts(
        monkeypatch,
        strategy=DefaultStrategy(interval=5),
        budget=BudgetRule(pixels_a_point=0.1),
        usual_batches=40,
    )
    monkeypatch.setattr("recon.voxel.learner.Recipe", limited_by_steps)
    options, progress = {"model": model, "points__start": "random"}, []
    short = train(configure(**options, train__steps=40)).metrics
    longer = train(
        configure(**options, train__steps=160),
        resume=True,
        callback=lambda now: progress.append(now.progress),
    ).metrics
    fresh = train(configure("fresh", **options, train__steps=160)).metrics
    assert progress == [step / 160 for step in range(41, 161)]
    assert longer["primitives"] > 1.3 * short["primitives"] and longer["psnr"] > short["psnr"]
    assert longer["primitives"] > 0.8 * fresh["primitives"]


def prepare_to_resume(name, state, folder):
    path = checkpoint_path(folder, state["position"]["step"])
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, path)
    settings = dotted(load_run(FIXTURES / f"{name}.pt", "cpu").settings)
    del (
        settings["points.antialiased"],
        settings["voxel.shading"],
    )  # as in a scene file that leaves them to the default
    return load_settings(None, settings | {"scene.path": FIXTURES / "scene", "output": folder})


@pytest.mark.parametrize("name", STORED)
def test_checkpoints_of_every_format_version_render_and_resume(name, tmp_path):
    run = load_run(FIXTURES / f"{name}.pt", "cpu")
    color = run.field.render(next(iter(run.test_cameras.values())), run.background).color
    expected = np.array(Image.open(FIXTURES / f"{name}.png"))
    assert expected.std() > 10 and np.abs(255 * color.numpy() - expected).max() < 2

    settings = prepare_to_resume(name, torch.load(FIXTURES / f"{name}.pt", weights_only=True), tmp_path)
    steps = []
    resumed = train(settings, resume=True, callback=lambda state: steps.append(state.step))
    assert steps == list(range(run.step + 1, settings.train.steps + 1)) and steps
    assert name.startswith("voxel") or resumed.field.antialiased == run.field.antialiased


@pytest.mark.parametrize("model", MODELS)
def test_a_tensor_of_the_wrong_size_or_type_never_reaches_a_kernel(model, tmp_path):
    name = f"{model}-v{VERSION}"
    state = torch.load(FIXTURES / f"{name}.pt", weights_only=True)
    tensors = {
        path: leaf
        for path, leaf in leaves(state["learner"]).items()
        if isinstance(leaf, torch.Tensor) and leaf.ndim and len(leaf) > 1
    }
    assert len(tensors) > 5
    for path, tensor in tensors.items():
        original = tensor.data
        tensor.data = original[: len(original) // 2] if len(path) % 2 else original.to(torch.int8)
        with pytest.raises(InputError):
            train(prepare_to_resume(name, state, tmp_path), resume=True)
            pytest.fail(f"{path} was accepted")
        tensor.data = original
