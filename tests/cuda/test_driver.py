"""The launcher and compiler, with the real `cuda.bindings` and NVRTC but no GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from recon import cuda
from recon.cpu.build import compiler
from recon.cuda import compiler as nvrtc
from recon.kernels.cache import PACKAGE
from recon.kernels.structs import pack

LAUNCHES = """
import ctypes, sys, types, torch
from recon import cuda
from recon.cuda import compiler
from recon.kernels.structs import pack

compiler.cached_image(compiler.SOURCES / "adam.cu", "sm_75")  # NVRTC would ask the driver for more
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
torch.cuda.get_device_capability = lambda index: (7, 5)
torch.cuda.current_device = lambda: 1
torch.cuda.current_stream = lambda index: types.SimpleNamespace(cuda_stream=index << 40)
for device, blocks, threads in (("cuda:1", (2, 3, 4), (5, 6)), ("cuda:0", 7, 256), ("cuda", 1, 32)):
    cuda.launch("adam", "adam_flat", pack("AdamArgs", torch.device(device), width=2**33), blocks, threads)
try:
    cuda.launch("adam", "missing", pack("AdamArgs", torch.device("cuda:0")), 1, 1)
except compiler.CudaError as error:
    print(error, file=sys.stderr)
"""


def test_launches_reach_the_driver_in_the_tensors_context_and_torchs_stream(tmp_path):
    mock, source = tmp_path / "libcuda.so.1", Path(__file__).with_name("mock_driver.cpp")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{PACKAGE}"]
    subprocess.run([*compiler(), *flags, source, "-o", mock], check=True)
    result = subprocess.run([sys.executable, "-c", LAUNCHES, mock], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [
        "load ELF in context 101",
        f"launch 2,3,4 of 5,6,1 in context 101 on stream {1 << 40} with width {2**33}",
        "pop to depth 0",
        "load ELF in context 100",
        f"launch 7,1,1 of 256,1,1 in context 100 on stream 0 with width {2**33}",
        "pop to depth 0",
        f"launch 1,1,1 of 32,1,1 in context 101 on stream {1 << 40} with width {2**33}",
        "pop to depth 0",
        "pop to depth 0",
    ]
    assert "CUDA_ERROR_NOT_FOUND" in result.stderr


def test_cpu_tensors_never_reach_a_gpu():
    with pytest.raises(ValueError, match="cannot run on cpu"):
        cuda.launch("adam", "adam_flat", pack("AdamArgs", torch.device("cpu")), 1, 1)


def test_targets():
    assert nvrtc.target_for((9, 0)) == "sm_90"
    assert nvrtc.target_for((7, 9)) == "compute_75"
    with pytest.raises(nvrtc.CudaError, match="sm_30"):
        nvrtc.target_for((3, 0))


def test_images_are_cached_by_source_and_target(tmp_path, monkeypatch):
    monkeypatch.setenv("RECON_CACHE", str(tmp_path))
    (source := tmp_path / "one.cu").write_text('extern "C" __global__ void first() {}')
    cubin, ptx = nvrtc.cached_image(source, "sm_90"), nvrtc.cached_image(source, "compute_75")
    assert cubin.startswith(b"\x7fELF")
    assert b".entry first" in ptx and ptx.endswith(b"\0")
    with monkeypatch.context() as patch:
        patch.delattr(nvrtc, "compile_source")
        assert nvrtc.cached_image(source, "sm_90") == cubin
    source.write_text("int broken = undeclared;")
    with pytest.raises(nvrtc.CudaError, match="undeclared"):
        nvrtc.cached_image(source, "sm_90")
