"""Signals, damaged files, full disks, second processes and strangers' checkpoints."""

import errno
import json
import math
import os
import resource
import shutil
import signal
import zipfile

import pytest
import torch

from recon.cli import main
from recon.errors import InputError
from recon.training.checkpoint import checkpoint_paths
from recon.training.loop import train
from recon.training.run import load_run
from tests.training.support import contents, differences, newest, signal_at, stored
from tests.training.toy import ToyField, ToyLearner

pytestmark = pytest.mark.usefixtures("toy")
EVERY_STEP = {"train__checkpoint_seconds": 1e-9}


def stop(settings, step, number=signal.SIGTERM):
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        train(settings, callback=signal_at(step - 1, number))  # the step that follows is finished first


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_saves_and_exits(configure, monkeypatch, capsys, number):
    settings, step, handler = configure(), ToyLearner.step, signal.getsignal(number)

    def signalled_step(self, index, progress):
        if index == 2:
            os.kill(os.getpid(), number)
        return step(self, index, progress)

    monkeypatch.setattr(ToyLearner, "step", signalled_step)
    command = ["train", "--set", "model=voxel", "train.steps=8", f"scene.path={settings.scene.path}"]
    command.append(f"output={settings.folder}")
    assert main(command) == 128 + number
    assert "saved at step 3" in capsys.readouterr().err and signal.getsignal(number) is handler
    assert list(checkpoint_paths(settings.folder)) == [3] and not (settings.folder / "metrics.json").exists()
    assert main([*command, "--resume"]) == 0
    assert stored(settings.folder)["learner"]["history"] == [(index, index / 8) for index in range(8)]


def test_a_second_ctrl_c_does_not_wait(configure):
    with pytest.raises(KeyboardInterrupt):
        train(configure(), callback=lambda state: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert not checkpoint_paths(configure().folder)


def test_a_signal_during_the_final_evaluation_loses_no_step(configure):
    settings = configure()
    with pytest.raises(KeyboardInterrupt):
        train(settings, callback=signal_at(8))
    assert not (settings.folder / "metrics.json").exists()
    run = train(settings, resume=True, callback=lambda state: pytest.fail("it trained again"))
    assert run.metrics["steps"] == 8


def test_a_folder_that_holds_a_run_is_left_untouched(configure):
    folder = train(configure()).folder
    before = contents(folder)
    with pytest.raises(InputError, match=r"--resume.*another folder"):
        train(configure())
    with pytest.raises(InputError, match=r"train\.seed was 0 and is now 1"):
        train(configure(train__seed=1), resume=True)
    assert contents(folder) == before
    train(configure(), resume=True)
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize("name", ["config.yaml", "splats.ply", "metrics.json"])
@pytest.mark.parametrize("resume", [False, True])
def test_the_users_own_files_are_not_overwritten(configure, tmp_path, name, resume):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="another folder"):
        train(configure(output="."), resume=resume)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_an_output_that_is_a_file(configure, tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(InputError, match="Cannot write to"):
        train(configure())


def test_a_second_run_in_the_same_folder_is_refused(configure):
    def intrude(state):
        with pytest.raises(InputError, match="Another process"):
            train(configure(), resume=True)

    assert train(configure(), callback=intrude).step == 8


def test_resuming_with_no_checkpoint_starts_afresh(configure):
    assert train(configure(), resume=True).step == 8


def test_a_finished_run_can_be_extended(configure):
    folder = train(configure()).folder
    marks = []
    run = train(
        configure(train__steps=12),
        resume=True,
        callback=lambda _: marks.append((folder / "metrics.json").exists()),
    )
    assert marks == [False] * 4 and run.metrics["steps"] == 12
    assert stored(folder)["learner"]["history"][8:] == [(step, step / 12) for step in range(8, 12)]


def test_the_scene_may_move_but_not_change(configure, tiny_scene, tmp_path):
    stop(configure(), 3)
    scene = shutil.copytree(tiny_scene, tmp_path / "moved")
    path = scene / "transforms_train.json"
    original = path.read_text()
    changed = json.loads(original)
    changed["frames"][0]["transform_matrix"][0][3] += 0.1
    path.write_text(json.dumps(changed))
    with pytest.raises(InputError, match="scene has changed"):
        train(configure(scene__path=scene), resume=True)
    path.write_text(original)
    assert train(configure(scene__path=scene), resume=True).step == 8


def flip_a_bit_of_the_model(path):
    data = bytearray(path.read_bytes())
    data[data.index(torch.load(path, weights_only=True)["learner"]["field"]["color"].numpy().tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.write_bytes(b""), lambda path: os.truncate(path, 2000), flip_a_bit_of_the_model],
    ids=["emptied", "truncated", "one bit"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(configure, caplog, damage):
    expected = stored(train(configure("unbroken")).folder)["learner"]
    settings = configure(**EVERY_STEP)
    stop(settings, 5)
    assert list(checkpoint_paths(settings.folder)) == [5, 4]
    damage(newest(settings.folder))
    assert load_run(settings.folder, "cpu").step == 4
    assert "step-00000005.pt is damaged" in caplog.text
    assert not differences(stored(train(settings, resume=True).folder)["learner"], expected)


def test_with_every_checkpoint_damaged_nothing_is_overwritten(configure):
    stop(configure(), 3)
    newest(configure().folder).write_bytes(b"?")
    before = contents(configure().folder)
    with pytest.raises(InputError, match=r"step-00000003\.pt is damaged"):
        train(configure(), resume=True)
    assert contents(configure().folder) == before


def test_a_full_disk_leaves_the_last_checkpoint_whole(configure, caplog):
    """A limit on file size makes the system itself fail each write part of the way through."""
    settings, limits = configure(**EVERY_STEP), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(state):
        if state.step == 4:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))

    try:
        with pytest.raises(OSError, match=f"step-00000008.pt: {os.strerror(errno.EFBIG)}"):
            train(settings, callback=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Training goes on" in caplog.text
    assert sorted(os.listdir(settings.folder / "checkpoints")) == ["step-00000002.pt", "step-00000003.pt"]
    assert load_run(settings.folder, "cpu").step == 3 and not (settings.folder / "metrics.json").exists()
    assert train(settings, resume=True).step == 8


def test_a_full_disk_spares_the_earlier_renders(configure, monkeypatch, capsys):
    folder, limits = train(configure()).folder, resource.getrlimit(resource.RLIMIT_FSIZE)
    before = contents(folder / "renders")
    (folder / "metrics.json").unlink()  # so that a resume evaluates again
    monkeypatch.setattr("recon.training.results.save_checkpoint", lambda *_: None)
    monkeypatch.setattr(
        "recon.training.monitor.Monitor.finish",
        lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1])),
    )
    try:
        status = main(["train", "--config", str(folder / "config.yaml"), "--resume"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "test_000.png" in capsys.readouterr().err
    assert contents(folder / "renders") == before and not (folder / "metrics.json").exists()


def test_a_disk_that_is_full_from_the_start_is_not_the_users_mistake(configure, monkeypatch):
    def mkdir(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "mkdir", mkdir)
    with pytest.raises(OSError, match="No space left"):
        train(configure())


def test_an_old_checkpoint_that_windows_holds_open_does_not_fail_the_run(configure, monkeypatch):
    unlink = os.unlink

    def refuse(path):
        if path.name == "step-00000006.pt":
            raise PermissionError(errno.EACCES, "in use by another process")
        unlink(path)

    monkeypatch.setattr(os, "unlink", refuse)
    assert list(checkpoint_paths(train(configure(**EVERY_STEP)).folder)) == [8, 7, 6]


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_nan_never_reaches_a_checkpoint(configure, poison):
    settings = configure(**EVERY_STEP)
    with pytest.raises(InputError, match="diverged"):
        train(
            settings, callback=lambda state: state.field.color[1:2].fill_(poison) if state.step == 4 else None
        )
    assert (
        list(checkpoint_paths(settings.folder)) == [3, 2] and not (settings.folder / "metrics.json").exists()
    )


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def forge(configure):
    """Rewrites a sound checkpoint with other top-level entries, and returns its path."""
    folder = train(configure()).folder

    def forge(**entries):
        torch.save(stored(folder) | entries, newest(folder))
        return newest(folder)

    return forge


def test_a_checkpoint_never_runs_code(forge, tmp_path):
    with pytest.raises(InputError, match="more than tensors"):
        load_run(forge(extra=MakesFolder(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"version": 99}, "Upgrade recon"),
        ({"format": "other"}, "another program"),
        ({"extra": torch.zeros(1).expand(10**12)}, "more data than it holds"),
        ({"extra": torch.empty(3, device="meta")}, "not a plain tensor"),
        ({"extra": torch.tensor([math.nan])}, "NaN"),
        ({"position": {"step": -1}}, "impossible"),
        ({"up": [0, 0, 0]}, "unit vector"),
        ({"train_cameras": {"a": {"width": 1}}}, "camera is damaged"),
        ({"settings": {"model": "os.system"}}, "model cannot be"),
        ({"thumbnails": torch.zeros(3)}, "thumbnails do not match"),
        ({"learner": {}}, "no entry 'field'"),
    ],
)
def test_a_malformed_checkpoint_is_refused_by_name(forge, entries, message):
    with pytest.raises(InputError, match=rf"step-00000008\.pt.*{message}"):
        load_run(forge(**entries), "cpu")


def test_a_checkpoint_that_contains_itself_or_inflates(forge, monkeypatch):
    monkeypatch.setattr("recon.training.checkpoint.MAX_VALUES", 10_000)
    cycle = []
    cycle.append(cycle)
    path = forge(extra=cycle)
    with pytest.raises(InputError, match="more than 10,000 values"):
        load_run(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**6))
    with pytest.raises(InputError, match="more data than it holds"):
        load_run(path)


def test_loaded_tensors_never_share_memory(forge, monkeypatch):
    monkeypatch.setattr(ToyField, "from_state", lambda state, device: state)
    shared = torch.zeros(6)
    field = load_run(forge(learner={"field": {"a": shared[:4], "b": shared[2:]}}), "cpu").field
    assert field["a"].add_(1).sum() == 4 and field["b"].sum() == 0
