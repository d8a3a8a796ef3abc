import warnings
from argparse import Namespace

import pytest
import torch

import recon.optim  # noqa: F401  registers its check
from recon import cuda
from recon.cli import doctor
from recon.cuda import devices, driver
from recon.cuda.errors import CudaError
from recon.kernels import backend_for
from recon.kernels.checks import CHECKS, Check
from tests.emulator import Emulator

GPU = torch.device("cpu", 0)  # under the emulator
ADAM = next(check for check in CHECKS if check.name == "adam")
ADAM_ON_CPU = ADAM._replace(compute=lambda device, generator: ADAM.compute(torch.device("cpu"), generator))


@pytest.fixture
def emulator(monkeypatch):
    for name, value in (("_passed", {}), ("_failed", set()), ("CHECKS", [ADAM_ON_CPU])):
        monkeypatch.setattr(devices, name, value)
    monkeypatch.setattr(driver, "enqueue", (emulator := Emulator()).enqueue)
    return emulator


@pytest.mark.emulated
def test_each_check_runs_once_whenever_it_was_registered(emulator):
    with torch.inference_mode(), torch.device("meta"):
        assert cuda.available(GPU)
    launches = len(emulator.launches)
    assert cuda.available(GPU)
    assert len(emulator.launches) == launches > 0
    devices.CHECKS.append(ADAM_ON_CPU)
    assert cuda.available(GPU)
    assert len(emulator.launches) == 2 * launches


@pytest.mark.emulated
@pytest.mark.parametrize("fault", ["lazy", "inexact", "nan", "refuses"])
def test_a_faulty_gpu_is_given_up_with_one_warning(emulator, fault, monkeypatch):
    def enqueue(source, kernel, arguments, blocks, threads):
        if fault == "refuses":
            raise CudaError("CUDA_ERROR_NO_BINARY_FOR_GPU")
        if fault != "lazy":
            emulator.enqueue(source, kernel, arguments, blocks, threads)
            arguments.outputs[0].view(-1)[-1] += 0.01 if fault == "inexact" else torch.nan

    monkeypatch.setattr(driver, "enqueue", enqueue)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert not cuda.available(GPU)
        assert not cuda.available(GPU)
    assert ["recon doctor" in str(warning.message) for warning in caught] == [True]


def test_doctor_reports_and_fails_with_a_check(monkeypatch, capsys):
    monkeypatch.setattr(doctor.cpu, "prepare", lambda: None)
    monkeypatch.setattr(doctor, "CHECKS", [ADAM])
    doctor.run(Namespace())
    report = " ".join(capsys.readouterr().out.split())
    assert all(part in report for part in (torch.__version__, "NVRTC", "adam: ok", "back end cpu"))

    def differs(device, generator):
        return {"x": torch.tensor(1.0 + (backend_for(torch.ones(1)) == "reference"))}

    doctor.CHECKS.append(Check("wrong", differs, 1e-4))
    with pytest.raises(SystemExit, match="1"):
        doctor.run(Namespace())
    assert "wrong: FAILED, x is off by 5.0e-01" in capsys.readouterr().out


def test_doctor_names_a_missing_compiler(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SystemExit, match="1"):
        doctor.run(Namespace())
    assert "cannot run no-such-compiler" in capsys.readouterr().out
