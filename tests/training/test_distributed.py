"""Two real processes under torchrun, talking through gloo on loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from recon.training.loop import train
from recon.training.metrics import psnr
from recon.training.run import load_run
from tests.training.ranks import OWN_LOSS, PARTS, STEPS, STOP, settings
from tests.training.support import SMALL, differences, stored

pytestmark = pytest.mark.usefixtures("small_recipes")


def torchrun(scene, folder):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--max-restarts=1",
    ]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "tests.training.ranks", str(scene), str(folder)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    root = Path(__file__).parents[2]
    result = subprocess.run(
        command, cwd=root, env=os.environ | loopback, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr[-6000:]


@pytest.fixture(scope="module")
def folder(tiny_scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(tiny_scene, folder)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank{rank}.pt", weights_only=True) for rank in range(2)]


def agreement(first, second):
    """The PSNR between two runs' pictures."""
    camera = next(iter(first.test_cameras.values()))
    return psnr(*(run.field.render(camera, run.background).color for run in (first, second)))


def test_auto_puts_all_ranks_on_the_cpu_if_one_has_no_gpu(ranks):
    assert [rank["auto device"] for rank in ranks] == ["cpu", "cpu"]
    assert [rank["named device"] for rank in ranks] == ["cuda", "cpu"]


def test_ranks_train_on_the_same_corrections(ranks):
    assert ranks[0]["corrections"]["rows"]
    assert not differences(ranks[0]["corrections"], ranks[1]["corrections"])


def test_ranks_resume_a_subject_with_the_same_silhouettes(ranks):
    first, second = (rank["subject"] for rank in ranks)
    assert first["step"] == STOP + 5 and all(one["bits"].any() for one in first["cutouts"]["train"].values())
    assert not differences(first, second)


def test_only_touched_rows_are_exchanged(ranks):
    for found in ranks:
        rows, wide, flat, bytes_sent = found["rows"]
        assert rows.tolist() == [2, 5, 7, 900]
        assert wide[rows, 1, 2].tolist() == [3, 2, 1, 2] and wide.sum() == 8 * 6
        assert flat[rows].tolist() == [2, 1, 1, 1]
        assert bytes_sent == 2 * 8 + 3 * 8 + 4 * (24 + 4)  # counts, padded indices, four rows
        assert [rows.tolist() for rows in found["few rows"]] == [[], [2]]


@pytest.mark.parametrize("model", SMALL)
def test_ranks_hold_identical_parameters_after_resizing(ranks, folder, model):
    assert not differences(ranks[0][model], ranks[1][model])
    early, late = (load_run(folder / name, "cpu").field.primitives for name in (f"{model}-stopped", model))
    assert early != late
    assert len(list((folder / model / "tensorboard").iterdir())) == 1


@pytest.mark.parametrize("model", SMALL)
def test_two_ranks_match_one_process_given_the_same_batches(folder, tiny_scene, tmp_path, model):
    alone = train(settings(model, tiny_scene, tmp_path / "same", train__batches_per_step=2))
    fewer = train(settings(model, tiny_scene, tmp_path / "fewer"))
    both = load_run(folder / model, "cpu")
    assert alone.field.primitives == both.field.primitives
    assert agreement(alone, both) > 70 > agreement(fewer, both) + 15


@pytest.mark.parametrize("model", SMALL)
def test_a_signal_to_one_rank_stops_both_and_the_run_resumes_on_two_or_one(
    folder, tiny_scene, tmp_path, model
):
    stopped = shutil.copytree(folder / f"{model}-stopped", tmp_path / "run")
    assert stored(stopped)["position"]["step"] == STOP + 1
    on_one = train(settings(model, tiny_scene, stopped, train__batches_per_step=2), resume=True)
    unbroken, on_two = (load_run(folder / name, "cpu") for name in (model, f"{model}-resumed"))
    assert on_one.step == on_two.step == STEPS
    assert agreement(on_one, unbroken) > 70 and agreement(on_two, unbroken) > 70


@pytest.mark.parametrize("model", SMALL)
def test_two_ranks_train_on_a_users_loss_as_one_process_does(ranks, folder, tiny_scene, tmp_path, model):
    assert not differences(*(rank[f"{model}-own"] for rank in ranks))
    options = {"train__steps": 12, "train__batches_per_step": 2}
    alone = train(settings(model, tiny_scene, tmp_path / "same", **options), **OWN_LOSS)
    plain = train(settings(model, tiny_scene, tmp_path / "plain", **options))
    both = load_run(folder / f"{model}-own", "cpu")
    assert agreement(alone, both) > 60 > agreement(plain, both) + 15


def test_ranks_agree_on_the_time_limit_and_on_a_refusal(ranks):
    assert not differences(ranks[0]["timed"], ranks[1]["timed"])
    assert ranks[0]["refusal"] == ranks[1]["refusal"] and "already holds a run" in ranks[1]["refusal"]


def test_a_killed_rank_costs_only_the_steps_since_the_last_checkpoint(ranks, folder):
    steps = ranks[0]["steps after the kill"]
    assert steps[0] in (STOP, STOP + 1) and steps[-1] == STEPS  # the kill may overtake the last save
    assert ranks[1]["steps after the kill"] == []  # callbacks run on rank 0 alone
    killed, unbroken = (load_run(folder / name, "cpu") for name in ("killed", "points"))
    assert killed.metrics["steps"] == STEPS and agreement(killed, unbroken) > 70


def test_a_users_strategy_sees_every_ranks_batches_and_resumes(ranks, folder):
    assert not differences(ranks[0]["own strategy"], ranks[1]["own strategy"])
    runs = [load_run(folder / name, "cpu") for name in ("own", "own-resumed")]
    assert agreement(*runs) > 70
    for run in runs:
        assert stored(run.folder)["learner"]["strategy"]["state"]["batches"] == 2 * 30
        assert run.field.primitives == 150 + 3 * 5


def test_ranks_take_a_part_each_and_the_run_resumes_on_two_or_one(ranks, folder, tiny_scene, tmp_path):
    stopped = shutil.copytree(folder / "parts-stopped", tmp_path / "run")
    before = stored(stopped)["learner"]
    assert (before["parts"]["done"] == 1).tolist() == [True, True, False]
    on_one = train(settings("points", tiny_scene, stopped, **PARTS), resume=True)
    on_two = load_run(folder / "parts", "cpu")
    assert [rank["parts"] for rank in ranks] == [on_two.metrics["primitives"], 0]
    assert agreement(on_one, on_two) > 70
    after = stored(on_two.folder)["learner"]
    for part in range(3):
        old, new = (state["field"]["means"][state["parts"]["owners"] == part] for state in (before, after))
        assert len(new) and torch.equal(old, new) == (part < 2)
