import os

import pytest

from recon import cpu
from recon.kernels import use_backend
from tests.emulator import emulate

EMULATED = pytest.param("cuda", marks=pytest.mark.emulated)


def pytest_configure(config):
    """The other tests expect the CPU's results, which repeat bit for bit. SAM has a test of its own."""
    os.environ["RECON_SUBJECT_MODEL"] = "none"
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker can send only UTF-8, and a log may quote a file's name that is none."""
    report = yield
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report


@pytest.fixture
def quick_subject(monkeypatch):
    monkeypatch.setattr("recon.subject.cutting.REFIT_STEPS", 60)


def running_on(name):
    assert name != "cpu" or cpu.available()
    return emulate() if name == "cuda" else use_backend(name)


@pytest.fixture(params=["reference", "cpu", EMULATED])
def backend(request):
    """Runs the test on each back end, whose name it gives. Tensors stay on the CPU: CUDA is emulated."""
    with running_on(request.param):
        yield request.param


@pytest.fixture(params=["cpu", EMULATED])
def native_backend(request):
    """`backend` without the reference, for tests that compare with it inside `use_backend("reference")`."""
    with running_on(request.param):
        yield request.param
