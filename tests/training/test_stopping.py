"""A run is saved even when its console has gone."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from recon.cli import main
from recon.training.checkpoint import checkpoint_paths
from recon.training.loop import train
from tests.training.support import signal_at

pytestmark = pytest.mark.usefixtures("toy")
PROGRAM = """
import os, sys
from recon.cli import main
from recon.training.models import MODELS
from tests.training.toy import ToyLearner
MODELS["voxel"] = ("tests.training.toy", "ToyField", "ToyLearner")
step = ToyLearner.step
def held_step(self, index, progress):
    if index == 2:
        print("training", flush=True)
        os.read(0, 1)
    return step(self, index, progress)
ToyLearner.step = held_step
sys.exit(main(sys.argv[1:]))
"""


def command(settings):
    chosen = [f"scene.path={settings.scene.path}", f"output={settings.folder}"]
    return ["train", "--set", "model=voxel", "train.steps=8", "train.device=cpu", *chosen]


@pytest.mark.parametrize(
    ("console", "number"), [(os.pipe, signal.SIGINT), (pty.openpty, signal.SIGHUP)], ids=["tee", "ssh"]
)
def test_the_console_dies_with_the_signal(configure, monkeypatch, console, number):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = console()
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, *command(configure())],
        stdin=subprocess.PIPE,
        stdout=writer,
        stderr=writer,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        os.close(writer)
        with open(reader, "rb") as lines:
            assert any(line.strip().endswith(b"training") for line in lines)
        process.send_signal(number)
    assert process.returncode == 128 + number and list(checkpoint_paths(configure().folder)) == [3]


def test_stderr_closed_from_the_start(configure, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)  # as Python has it after 2>&-
    assert main(command(configure())) == 0 and list(checkpoint_paths(configure().folder)) == [8]
    assert main(command(configure())) == 2 and not capsys.readouterr().out


def test_a_callback_that_prints_into_a_broken_pipe(configure, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        assert train(configure(), callback=lambda state: print(state.step, flush=True)).step == 8
        assert sys.stdout is pipe


def test_nohup_keeps_the_run_going(configure):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert train(configure(), callback=signal_at(2, signal.SIGHUP)).step == 8
    finally:
        signal.signal(signal.SIGHUP, before)
