"""The launcher and compiler, with the real NVRTC but no GPU."""

import locale
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from recon import cuda
from recon.cuda import compiler, driver, nvrtc
from recon.cuda.errors import CudaError
from recon.cuda.recording import recorded
from recon.kernels.structs import pack
from recon.kernels.variables import Variable

SET_UP = """
import ctypes, sys, types, torch
from recon import cuda
from recon.cuda import driver
from recon.cuda.recording import recorded
from recon.kernels.structs import pack
from recon.kernels.variables import Variable

driver._library = lambda: ctypes.CDLL(sys.argv[1])
torch.cuda.get_device_capability = lambda index: (7, 5)
torch.cuda.current_device = lambda: 1
torch.cuda.current_stream = lambda index: types.SimpleNamespace(cuda_stream=index << 40)
"""
LAUNCHES = """
for device, blocks, threads in (("cuda:1", (2, 3, 4), (5, 6)), ("cuda:0", 7, 256), ("cuda", 1, 32)):
    cuda.launch("adam", "adam_flat", pack("AdamArgs", torch.device(device), width=2**33), blocks, threads)
try:
    cuda.launch("adam", "missing", pack("AdamArgs", torch.device("cuda:0")), 1, 1)
except driver.CudaError as error:
    print(error, file=sys.stderr)
"""
REPLAYS = """
width = Variable(5)
with recorded() as recording:
    for blocks in (3, 4):
        cuda.launch("adam", "adam_flat", pack("AdamArgs", torch.device("cuda:1"), width=width), blocks, 256)
width.value = 6
recording.replay()
width.value = 7
recording.replay()
del recording
"""


def test_a_recording_becomes_a_chain_of_nodes_that_follows_its_variables(mock_driver):
    result = subprocess.run(
        [sys.executable, "-c", SET_UP + REPLAYS, mock_driver], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    replay = f"replay graph 2 on stream {1 << 40}"
    assert [line for line in result.stdout.splitlines() if "node" in line or "graph" in line] == [
        "add node 1 of 3 blocks with width 6",
        "add node 2 of 4 blocks with width 6",
        replay,
        "set node 1 of 3 blocks with width 7",
        "set node 2 of 4 blocks with width 7",
        replay,
        "destroy graph 2",
        "destroy graph 1",
    ]


def test_launches_reach_the_driver_in_the_tensors_context_and_torchs_stream(mock_driver):
    result = subprocess.run(
        [sys.executable, "-c", SET_UP + LAUNCHES, mock_driver], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [
        "load ELF on device 1",
        f"launch 2,3,4 of 5,6,1 on device 1 and stream {1 << 40} with width {2**33}",
        "pop to depth 0",
        "load ELF on device 0",
        f"launch 7,1,1 of 256,1,1 on device 0 and stream 0 with width {2**33}",
        "pop to depth 0",
        f"launch 1,1,1 of 32,1,1 on device 1 and stream {1 << 40} with width {2**33}",
        "pop to depth 0",
        "pop to depth 0",
    ]
    assert "CUDA_ERROR_NOT_FOUND" in result.stderr


def launch_one(width=5):
    cuda.launch("adam", "adam_flat", pack("AdamArgs", torch.device("cpu"), width=width), 1, 256)


def test_a_graph_gets_the_memory_that_torch_has_cached(driver_state, monkeypatch):
    with recorded() as recording:
        launch_one()
    driver_state["refusals"].value = 10
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: setattr(driver_state["refusals"], "value", 0))
    recording.replay()
    assert driver_state["replays"].value == 1 and recording.refusal is None


def test_without_memory_for_a_graph_the_launches_run_plainly(driver_state):
    with recorded() as recording:
        launch_one(variable := Variable(5))
    driver_state["refusals"].value = 2
    with mock.patch.object(driver, "enqueue", wraps=driver.enqueue) as enqueue:
        for width in (6, 7):
            variable.value = width
            recording.replay()
            assert enqueue.call_args.args[2].struct.width == width
    assert enqueue.call_count == 2 and recording.refusal == "CUDA_ERROR_OUT_OF_MEMORY"
    assert driver_state["graphs"].value == driver_state["replays"].value == 0


def test_a_launch_without_memory_is_torchs_kind_of_error(driver_state):
    driver_state["refusals"].value = 2
    with pytest.raises(torch.OutOfMemoryError):
        launch_one()


@pytest.mark.parametrize("built_for", ["12.4", "13.0"])
def test_nvrtc_is_of_torchs_own_major_version(monkeypatch, built_for):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    assert nvrtc.installed.__wrapped__().version[:3] == built_for[:3]


def test_compiling_leaves_the_encoding_of_text_files_alone(tmp_path):
    (source := tmp_path / "empty.cu").write_text("__global__ void empty() {}")
    with ThreadPoolExecutor(1) as fresh:  # each thread has its own locale
        before = fresh.submit(locale.getencoding).result()
        fresh.submit(nvrtc.installed().compile, source, [], machine_code=False).result()
        assert fresh.submit(locale.getencoding).result() == before


def test_a_missing_nvrtc_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "99.0")
    with pytest.raises(CudaError, match=r"NVRTC does not load.*libnvrtc\.so\.99"):
        nvrtc.installed.__wrapped__()


def test_nvrtc_is_found_inside_a_windows_wheel(monkeypatch, tmp_path):
    (folder := tmp_path / "lib").mkdir()
    for name in ("caffe2_nvrtc", "nvrtc-builtins64_124", "nvrtc64_120_0.alt", "nvrtc64_120_0"):
        (folder / f"{name}.dll").touch()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
        patch.setattr(sys, "platform", "win32")
        assert nvrtc.copies_of("12") == [folder / "nvrtc64_120_0.dll"] and not nvrtc.copies_of("13")


def test_cpu_tensors_never_reach_a_gpu():
    with pytest.raises(ValueError, match="cannot run on cpu"):
        cuda.launch("adam", "adam_flat", pack("AdamArgs", torch.device("cpu")), 1, 1)


def test_targets():
    assert compiler.target_for((9, 0)) == "sm_90"
    assert compiler.target_for((7, 9)) == "compute_75"
    with pytest.raises(CudaError, match="sm_30"):
        compiler.target_for((3, 0))


def test_images_are_cached_by_source_and_target(tmp_path, monkeypatch):
    monkeypatch.setenv("RECON_CACHE", str(tmp_path))
    (source := tmp_path / "one.cu").write_text('extern "C" __global__ void first() {}')
    cubin, ptx = compiler.cached_image(source, "sm_90"), compiler.cached_image(source, "compute_75")
    assert cubin.startswith(b"\x7fELF")
    assert b".entry first" in ptx and ptx.endswith(b"\0")
    with monkeypatch.context() as patch:
        patch.delattr(compiler, "compile_source")
        assert compiler.cached_image(source, "sm_90") == cubin
    source.write_text("int broken = undeclared;")
    with pytest.raises(CudaError, match="undeclared"):
        compiler.cached_image(source, "sm_90")
