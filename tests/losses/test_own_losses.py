"""`recon.train(losses=...)`."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from recon import InputError, load_settings, train
from recon.demo.scene import write_demo_scene
from recon.losses import Loss
from tests.training.support import SMALL, differences, shrink_recipes, signal_at, stored

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "own_loss.py"
each_model = pytest.mark.parametrize("model", SMALL)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    write_demo_scene(folder := tmp_path_factory.mktemp("own") / "demo", size=24, train_views=8, test_views=1)
    return folder


@pytest.fixture
def configure(scene, tmp_path, monkeypatch):
    shrink_recipes(monkeypatch)

    def settings(model="points", output="run", steps=30):
        values = {key.replace("__", "."): value for key, value in SMALL[model].items()}
        values |= {"scene.path": scene, "output": tmp_path / output, "train.steps": steps}
        return load_settings(None, values | {"train.device": "cpu"})

    return settings


def of_everything(inputs):
    render, parameters = inputs.render, inputs.parameters.values()
    seen = (render.color - inputs.batch.target).abs().mean() + render.alpha.mean() + render.depth.mean()
    return 0.1 * inputs.progress * (seen + sum(tensor.square().mean() for tensor in parameters))


@each_model
def test_a_function_is_logged_by_name_and_resumes_bit_for_bit(configure, model):
    unbroken, broken = configure(model, "unbroken"), configure(model, "broken")
    with pytest.raises(KeyboardInterrupt):
        train(broken, losses=[of_everything], callback=signal_at(13))
    with pytest.raises(InputError, match=r"'of_everything'.*weight 0"):
        train(broken, resume=True)
    runs = [train(settings, resume=True, losses=[of_everything]) for settings in (unbroken, broken)]
    first, second, plain = (stored(run.folder)["learner"] for run in (*runs, train(configure(model))))
    assert not differences(first, second) and differences(first["field"], plain["field"])
    curves = EventAccumulator(str(unbroken.folder / "tensorboard")).Reload()
    assert 0 < curves.Scalars("loss/of_everything")[-1].value < curves.Scalars("loss/total")[-1].value


def test_a_run_may_gain_a_loss_drop_it_by_its_weight_and_be_reopened_without_it(configure):
    train(configure(steps=2))
    train(configure(steps=4), resume=True, losses=[of_everything])
    train(configure(steps=6), resume=True, losses=[Loss("of_everything", lambda _: 1 / 0, weight=0)])
    assert train(configure(steps=6), resume=True).step == 6


def test_any_callable_has_a_name_and_may_return_a_plain_number(configure):
    class Constant:
        def __call__(self, inputs):
            return 2

    seen, losses = [], [partial(of_everything), Constant(), lambda inputs: torch.ones(1).double()]
    train(configure(steps=1), losses=losses, callback=lambda state: seen.append(state.losses))
    assert [float(seen[0][name]) for name in ("of_everything", "Constant", "lambda")] == [0, 2, 1]


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (of_everything, "must be a list"),
        (["entropy"], "must be a function"),
        ([Loss(of_everything, 0.1)], "must be a function"),
        ([Loss("a", of_everything, float("nan"))], "weight"),
        ([Loss("mse", of_everything)], "already a loss named 'mse'"),
        ([lambda _: 0, lambda _: 1], "already a loss named 'lambda'"),
        ([lambda inputs: inputs.render.alpha], r"returned a tensor of shape \(24, 24\)"),
        ([lambda _: None], "returned None"),
    ],
)
def test_what_is_no_loss_is_refused(configure, losses, message):
    with pytest.raises(InputError, match=message):
        train(configure(), losses=losses)


def test_a_loss_that_is_not_finite_is_named_once(configure, caplog, monkeypatch):
    monkeypatch.setattr("recon.training.clock.Chore.due", lambda *_: True)
    train(configure(steps=3), losses=[Loss("broken", lambda inputs: inputs.render.alpha.sum() * torch.nan)])
    assert caplog.text.count("not finite") == caplog.text.count("'broken' is not finite") == 1


def test_the_manuals_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo_scene(Path("scenes/demo"), size=16, train_views=4, test_views=1)
    shrink_recipes(monkeypatch)
    manual, names = (ROOT / "docs" / "losses.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert stored(names["run"].folder)["own_losses"] == ["solid", "small"]


@each_model
def test_the_example_takes_out_colour_and_shine(scene, model, tmp_path, monkeypatch):
    def colour_and_shine(run):
        color = run.field.render(next(iter(run.test_cameras.values())), run.background).color
        state = run.field.state_dict()
        shine = state["sh_rest"] if model == "points" else state["features"][:, 3:]
        return torch.stack([color.std(-1).mean(), shine.abs().mean()])

    shrink_recipes(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(scene), model, "100"])
    run = runpy.run_path(str(EXAMPLE))["run"]
    plain = train(run.settings.model_copy(update={"output": tmp_path / "plain"}))
    assert (colour_and_shine(run) < colour_and_shine(plain) / 2).all()
