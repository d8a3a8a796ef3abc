import subprocess
from pathlib import Path

import pytest

from recon.cpu.build import compiler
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
