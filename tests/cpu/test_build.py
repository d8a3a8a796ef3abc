import ctypes
import multiprocessing
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
import torch

from recon import cpu
from recon.console import command_line
from recon.cpu import threads
from recon.cpu.build import BuildError, build, compiler
from recon.cpu.compilers import packaged_compiler, words
from recon.cpu.library import SOURCES, library, working_threads
from recon.kernels import cache
from recon.optim import MaskedAdam

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("RECON_CACHE", str(tmp_path / "a cache: $HOME's caf\udce9"))
    (path := tmp_path / "answer.cpp").write_text('extern "C" int answer() { return 42; }')
    return path


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """A file that gains a line for each compile. While `hold` exists, a compile stays half written."""
    log, hold, wrapper = tmp_path / "log", tmp_path / "hold", tmp_path / "cxx"
    wrapper.write_text(f"""#!/bin/sh
        for output; do :; done
        case "$output" in *.so)
            echo half > "$output"; echo >> '{log}'
            while [ -e '{hold}' ]; do sleep 0.02; done
        esac
        exec {shlex.join(compiler())} "$@"
    """)
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", str(wrapper))
    hold.touch()
    yield log
    hold.unlink(missing_ok=True)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def answer(source):
    return ctypes.CDLL(str(build([source])[0])).answer()


def test_a_killed_build_neither_blocks_nor_spoils_the_next(source, compiles):
    (victim := FORK.Process(target=build, args=([source],))).start()
    wait_for(compiles)
    os.kill(victim.pid, signal.SIGKILL)
    victim.join()
    assert not list(cache.cache_folder().glob("*.so"))
    compiles.with_name("hold").unlink()
    assert answer(source) == 42


def test_two_first_runs_at_once_compile_once(source, compiles):
    runs = [FORK.Process(target=lambda: os._exit(answer(source))) for _ in range(2)]
    for run in runs:
        run.start()
    wait_for(compiles)
    time.sleep(0.3)  # lets the other run reach the lock
    compiles.with_name("hold").unlink()
    for run in runs:
        run.join()
    assert [run.exitcode for run in runs] == [42, 42]
    assert compiles.read_text() == "\n"


def test_the_key_covers_headers_and_flags(source, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE", source.parent)
    source.write_text('#include "value.h"\nextern "C" int answer() { return VALUE + MORE; }')
    for value, more in ((1, 0), (2, 0), (2, 10)):
        source.with_name("value.h").write_text(f"#define VALUE {value}")
        monkeypatch.setenv("RECON_CXXFLAGS", f"-DMORE={more}")
        assert answer(source) == value + more


@pytest.mark.parametrize("size", [0, 1000])
def test_a_damaged_library_is_built_again(source, size):
    os.truncate(build([source])[0], size)
    assert build([source])[0].stat().st_size > size and answer(source) == 42


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the packaged compiler always comes first")
@pytest.mark.parametrize("stub", [None, "#!/bin/sh\nexit 1"], ids=["none", "broken"])
def test_without_a_system_compiler_the_packaged_one_builds(stub, tmp_path, monkeypatch):
    if stub:
        (tmp_path / "c++").write_text(stub)
        (tmp_path / "c++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    assert compiler() == packaged_compiler()
    assert ctypes.CDLL(str(build([SOURCES / "probe.cpp"])[0])).vector_lanes() >= 4


@pytest.mark.skipif(not shutil.which("nm"), reason="needs binutils")
def test_no_kernel_needs_the_cpp_library_or_openmp():
    """The packaged compiler links neither."""
    needed = subprocess.check_output(["nm", "-u", *build(sorted(SOURCES.glob("*.cpp")))], text=True)
    assert "memcpy" in needed and not re.findall(r"\b(?:_+Z|_*(?:GOMP|omp|kmpc|gxx|cxa_guard))\w+", needed)


def test_windows_paths_keep_their_backslashes_and_get_its_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    compiler = words(r'"C:\Program Files\clang++.exe" -IC:\include')
    assert compiler == [r"C:\Program Files\clang++.exe", r"-IC:\include"]
    assert command_line(*compiler, "it's") == r""""C:\Program Files\clang++.exe" -IC:\include it's"""


def test_a_compiler_error_is_shown(source):
    source.write_text("int broken = undeclared;")
    with pytest.raises(BuildError, match="undeclared"):
        build([source])


def test_nothing_is_written_into_the_install(source, tmp_path):
    install = tmp_path / "site packages"
    shutil.copytree(cache.PACKAGE, install / "recon", ignore=shutil.ignore_patterns("__pycache__"))
    before = {path: path.stat().st_mtime_ns for path in install.rglob("*")}
    code = "from recon import cpu; print(cpu.available(), cpu.__file__)"
    output = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=install, text=True)
    assert output.startswith(f"True {install}")
    assert {path: path.stat().st_mtime_ns for path in install.rglob("*")} == before


@pytest.mark.parametrize(
    ("variable", "value"), [("CXX", "no-such-compiler"), ("RECON_CACHE", f"{os.devnull}/cache")]
)
def test_without_a_compiler_or_cache_it_warns_once_and_still_works(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    cpu.available.cache_clear()
    library.cache_clear()
    optimizer = MaskedAdam([param := torch.zeros(2)], lr=1.0)
    param.grad = torch.ones(2)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            optimizer.step()
            optimizer.step(visible=torch.tensor([0, 0]))
    finally:
        cpu.available.cache_clear()
    assert [variable in str(warning.message) for warning in caught] == [True]
    assert param.tolist() == pytest.approx([-2, -1])


@pytest.mark.parametrize("hidden", [None, "torch_parallel_for"], ids=["torch 2.10", "before it"])
@pytest.mark.parametrize("count", [1, 3])
def test_kernels_run_on_torchs_own_threads(count, hidden, monkeypatch):
    monkeypatch.setattr(
        threads, "hasattr", lambda at, name: name != hidden and hasattr(at, name), raising=False
    )
    monkeypatch.setattr("recon.cpu.library.pool", threads.pool.__wrapped__)
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        torch.ones(1 << 20).sum()
        started = set(Path("/proc/self/task").glob("*"))
        assert working_threads() == count
        assert set(Path("/proc/self/task").glob("*")) <= started
    finally:
        torch.set_num_threads(before)
