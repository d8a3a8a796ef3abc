"""A card that goes unused is explained, and so is a slow back end."""

import ctypes
from argparse import Namespace

import pytest
import torch

from recon.cli import doctor
from recon.cuda import devices, driver
from recon.errors import InputError
from recon.kernels import use_backend
from recon.kernels.checks import Outcome
from recon.training.devices import pick_device, prepare

CPU = torch.device("cpu")


def show_cards(monkeypatch, built="sm_90", card=(9, 0), faulty=()):
    """Two of them. The self-checks fail on the `faulty` ones."""
    answers = {"is_available": True, "device_count": 2, "get_arch_list": built.split()}
    for name, answer in (answers | {"get_device_capability": card, "get_device_name": "Mock"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    def run_check(check, backend, device):
        return Outcome(0, "NVRTC does not load" if device.index in faulty else None)

    for name, value in (("_passed", {}), ("_failed", set()), ("run_check", run_check)):
        monkeypatch.setattr(devices, name, value)


@pytest.fixture
def unseen_card(monkeypatch, mock_driver):
    """Its driver runs CUDA 12.4."""
    monkeypatch.setattr(driver, "_library", lambda: ctypes.CDLL(str(mock_driver)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("built_for", "status", "cause", "cure"),
    [
        (None, 0, "built without CUDA, and cannot use the Mock 4090", "a build for CUDA 12.4 or older"),
        ("13.0", 0, "runs CUDA 12.4 at most", "Update the driver, or install a build for CUDA 12;"),
        ("12.8", 0, "does not find the Mock 4090", "install PyTorch again"),
        ("12.8", 803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "Restart"),
        ("12.8", 999, "CUDA error 999", "Restart"),
    ],
)
def test_an_unseen_card(unseen_card, monkeypatch, caplog, capsys, built_for, status, cause, cure):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setenv("MOCK_STATUS", str(status))
    monkeypatch.setattr(doctor, "_report_cpu", lambda: True)
    assert pick_device("auto") == CPU
    with pytest.raises(InputError) as error:
        pick_device("cuda")
    doctor.run(Namespace())
    for text in (caplog.text, str(error.value), capsys.readouterr().out):
        assert cause in text and cure in text


def test_no_word_of_a_card_that_is_hidden_or_not_wanted(unseen_card, monkeypatch, caplog):
    assert pick_device("cpu") == CPU
    monkeypatch.setenv("MOCK_STATUS", "100")
    assert pick_device("auto") == CPU
    monkeypatch.setattr(driver, "_library", lambda: ctypes.CDLL("no-driver-at-all"))
    assert pick_device("auto") == CPU
    assert not caplog.text


@pytest.mark.parametrize(
    ("built", "card", "cure"),
    [
        ("sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120", (6, 1), "an older CUDA"),
        ("sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", (12, 0), "a newer CUDA"),
        ("sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", (6, 1), None),
        ("sm_75 sm_86 sm_90a", (8, 9), None),
        ("sm_75 sm_90 compute_90", (12, 0), None),
        ("gfx90a gfx1100", (11, 0), None),
    ],
)
def test_a_card_that_the_wheel_has_no_code_for(monkeypatch, caplog, built, card, cure):
    show_cards(monkeypatch, built, card)
    assert pick_device("auto") == (CPU if cure else torch.device("cuda", 0))
    assert cure in caplog.text if cure else not caplog.text


def test_auto_prefers_the_cpus_kernels_to_plain_pytorch_on_an_amd_card(monkeypatch, caplog):
    show_cards(monkeypatch, "gfx1100")
    monkeypatch.setattr(torch.version, "hip", "6.2")
    assert pick_device("cuda") == torch.device("cuda", 0) and not caplog.text
    assert pick_device("auto") == CPU and "ROCm" in caplog.text
    monkeypatch.setattr("recon.cpu.available", lambda: False)
    assert pick_device("auto") == torch.device("cuda", 0)


def test_auto_checks_the_kernels_on_this_ranks_own_card(monkeypatch, caplog):
    show_cards(monkeypatch, faulty=[1])
    assert pick_device("auto") == torch.device("cuda", 0) and not caplog.text
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.warns(UserWarning, match="NVRTC does not load"):
        assert pick_device("auto") == CPU
    assert "self-check on cuda:1" in caplog.text and pick_device("cuda") == torch.device("cuda", 1)


def test_training_on_the_reference_is_a_warning_with_its_cost(caplog):
    assert prepare(CPU) == "cpu" and not caplog.text
    with use_backend("reference"):
        prepare(CPU)
    assert "VERY SLOW" in caplog.text and "times as long" in caplog.text
