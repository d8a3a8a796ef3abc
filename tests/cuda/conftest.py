import ctypes
import subprocess
from pathlib import Path

import pytest

from recon.cpu.build import compiler
from recon.cuda import driver
from recon.kernels.cache import PACKAGE


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    library, source = (
        tmp_path_factory.mktemp("driver") / "mock.so",
        Path(__file__).with_name("mock_driver.cpp"),
    )
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{PACKAGE}"]
    subprocess.run([*compiler(), *flags, source, "-o", library], check=True)
    return library


@pytest.fixture
def driver_state(mock_driver, monkeypatch):
    """Sends this process's launches to the mock, quietly. Gives the mock's variables, by name."""
    library = ctypes.CDLL(str(mock_driver))
    state = {name: ctypes.c_long.in_dll(library, name) for name in ("quiet", "graphs", "replays", "refusals")}
    for name, variable in state.items():
        variable.value = name == "quiet"
    context, stream = ctypes.c_void_p(1 << 36), ctypes.c_void_p()
    answers = {"_library": library, "_index_of": 0, "_stream": stream}
    for name, answer in (answers | {"_primary_context": context, "_function": context}).items():
        monkeypatch.setattr(driver, name, lambda *_, answer=answer: answer)
    return state
