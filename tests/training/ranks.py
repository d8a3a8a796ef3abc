"""What each rank runs under torchrun: `python -m tests.training.ranks <scene> <folder>`."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from recon.errors import InputError
from recon.losses import Loss
from recon.training import loop
from recon.training.devices import common_device
from recon.training.distributed import join_ranks
from recon.training.settings import load_settings
from recon.training.subject import SKETCH
from tests.points.strategies import Splitting
from tests.training.support import SMALL, shrink_recipes

STEPS, STOP = 40, 13


def settings(model, scene, output, **overrides):
    values = SMALL[model] | {"scene__path": scene, "output": output, "train__device": "cpu"}
    values |= overrides if "train__max_minutes" in overrides else {"train__steps": STEPS} | overrides
    return load_settings(None, {key.replace("__", "."): value for key, value in values.items()})


def train(settings, signal_number=0, **options):
    """Rank 1 alone gets the signal, during step `STOP`."""
    make = loop.make_learner

    def make_learner(*arguments):
        learner = make(*arguments)
        step = learner.step

        def signalled_step(index, progress):
            if index == STOP and signal_number and os.environ["RANK"] == "1":
                signal.raise_signal(signal_number)
            return step(index, progress)

        learner.step = signalled_step
        return learner

    loop.make_learner = make_learner
    try:
        return loop.train(settings, **options)
    finally:
        loop.make_learner = make


def surveyed(scene, folder):
    return train(settings("points", scene, folder, train__steps=2, refine__poses=True)).corrections.to_state()


def cut_out(scene, folder):
    """Stopped and resumed."""
    options = settings("points", scene, folder, train__steps=STOP + 5, scene__subject=True)
    sketch = replace(SKETCH, points=500, steps=100)
    with mock.patch("recon.training.subject.SKETCH", sketch), suppress(KeyboardInterrupt):
        train(options, signal.SIGTERM)
    with mock.patch.object(loop, "find_cutouts", None):
        run = train(options, resume=True)
    return {"step": run.step, "cutouts": run.corrections.cutouts.to_state(), "field": run.field.state_dict()}


def shrinking(inputs):
    """Each batch touches other rows, most of which it does not see."""
    first = int(torch.as_tensor(inputs.batch.views).sum()) % 5
    parameters = inputs.parameters.values()
    return inputs.render.alpha.mean() + sum(tensor[first::5].square().mean() for tensor in parameters)


OWN_LOSS = {"losses": [Loss("shrinking", shrinking, 0.1)]}


def together(scene, folder):
    found = {}
    with join_ranks(torch.device("cpu")) as ranks:
        rows = torch.tensor([[7, 2], [2, 900, 5]][ranks.rank])
        wide, flat = torch.zeros(1000, 2, 3), torch.zeros(1000, dtype=torch.int32)
        wide[rows], flat[rows] = ranks.rank + 1.0, 1
        found["rows"] = ranks.sum_rows(rows, [wide, flat]), wide, flat, ranks.bytes_sent
        found["few rows"] = [ranks.sum_rows(rows[:n], [wide.clone()]) for n in (0, ranks.rank)]
        own = torch.device(["cuda", "cpu"][ranks.rank])  # only rank 0 has a GPU
        found["named device"] = common_device(own, ranks, may_change=False).type
        with mock.patch("recon.training.devices.pick_device", return_value=own):
            mixed = train(settings("points", scene, folder / "mixed", train__steps=1, train__device="auto"))
        found["auto device"] = mixed.field.gaussians.means.device.type
    for model in SMALL:
        found[model] = train(settings(model, scene, folder / model)).field.state_dict()
        for name in ("stopped", "resumed"):
            with suppress(KeyboardInterrupt):
                train(settings(model, scene, folder / f"{model}-{name}"), signal.SIGTERM)
        train(settings(model, scene, folder / f"{model}-resumed"), resume=True)
        own = train(settings(model, scene, folder / f"{model}-own", train__steps=12), **OWN_LOSS)
        found[f"{model}-own"] = own.field.state_dict()
    own = settings("points", scene, folder / "own")
    found["own strategy"] = train(own, strategy=Splitting()).field.state_dict()
    own = settings("points", scene, folder / "own-resumed")
    with suppress(KeyboardInterrupt):
        train(own, signal.SIGTERM, strategy=Splitting())
    train(own, resume=True, strategy=Splitting())
    found["parts"] = in_parts(scene, folder)
    found["corrections"] = surveyed(scene, folder / "surveyed")
    found["subject"] = cut_out(scene, folder / "subject")
    timed = train(settings("points", scene, folder / "timed", train__max_minutes=0.01))
    found["timed"] = timed.step, timed.field.state_dict()
    (folder / "points" / ".launcher").write_text("another launch")
    try:
        train(settings("points", scene, folder / "points"))
    except InputError as error:
        found["refusal"] = str(error)
    return found


PARTS = {"points__parts": 3, "train__steps": 20}  # `STOP` comes after the first two parts


def in_parts(scene, folder):
    """The Gaussians that this rank ends with."""
    for name in ("parts-stopped", "parts"):
        with suppress(KeyboardInterrupt):
            train(settings("points", scene, folder / name, **PARTS), signal.SIGTERM)
    return train(settings("points", scene, folder / "parts", **PARTS), resume=True).field.primitives


def killed_once(scene, folder):
    """Rank 1 dies in the first attempt. Nothing asks the second to resume."""
    first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    options, steps = settings("points", scene, folder / "killed", train__checkpoint_seconds=1e-9), []
    train(options, signal.SIGKILL * first_attempt, callback=lambda state: steps.append(state.step))
    return steps


if __name__ == "__main__":
    shrink_recipes(pytest.MonkeyPatch())
    scene, folder = map(Path, sys.argv[1:])
    found = {"steps after the kill": killed_once(scene, folder), **together(scene, folder)}
    torch.save(found, folder / f"rank{os.environ['RANK']}.pt")
