"""NVIDIA's run-time compiler, from the copy that PyTorch's CUDA wheel brings. It needs no GPU."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from recon.cuda.errors import CudaError

_BUILTINS = "nvrtc-builtins64_*.dll" if sys.platform == "win32" else "libnvrtc-builtins.so.*"


class Nvrtc:
    def __init__(self, path: Path) -> None:
        if path.is_absolute():  # not every release looks for its built-ins beside itself
            for builtins in path.parent.glob(_BUILTINS):
                ctypes.CDLL(str(builtins))
        self._library = ctypes.CDLL(str(path))
        self._library.nvrtcGetErrorString.restype = c_char_p
        major, minor, count = c_int(), c_int(), c_int()
        self._call("Version", byref(major), byref(minor))
        self.version = f"{major.value}.{minor.value}"
        self._call("GetNumSupportedArchs", byref(count))
        self._call("GetSupportedArchs", architectures := (c_int * count.value)())
        self.architectures: list[int] = sorted(architectures)

    def compile(self, source: Path, options: list[str], machine_code: bool) -> tuple[bytes, str]:
        """A cubin or PTX, and the compiler's log."""
        program, encoded = c_void_p(), (c_char_p * len(options))(*map(os.fsencode, options))
        self._call("CreateProgram", byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
        try:
            with ThreadPoolExecutor(1) as thread:  # NVRTC 12.4 leaves its thread with an ASCII locale
                status = thread.submit(self._library.nvrtcCompileProgram, program, len(options), encoded)
            log = self._read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            self._check(status.result(), f" in {source.name}, with {' '.join(options)}\n{log}")
            return self._read(program, "CUBIN" if machine_code else "PTX"), log
        finally:
            self._call("DestroyProgram", byref(program))

    def _read(self, program: c_void_p, part: str) -> bytes:
        self._call(f"Get{part}Size", program, byref(size := c_size_t()))
        self._call(f"Get{part}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    def _call(self, name: str, *arguments: Any) -> None:
        self._check(getattr(self._library, f"nvrtc{name}")(*arguments))

    def _check(self, status: int, detail: str = "") -> None:
        if status:
            raise CudaError(self._library.nvrtcGetErrorString(status).decode() + detail)


def copies_of(major: str) -> list[Path]:
    """Windows wheels keep NVRTC inside torch, Linux wheels in NVIDIA's package, conda in its prefix."""
    name = f"nvrtc64_{major}?_0.dll" if sys.platform == "win32" else f"libnvrtc.so.{major}*"
    places = [(Path(torch.__file__).parent, "lib"), *((Path(entry), "nvidia/*/lib") for entry in sys.path)]
    places += [(Path(sys.prefix), folder) for folder in ("lib", "bin", "Library/bin")]
    return [path for root, folder in places for path in sorted(root.glob(f"{folder}/{name}"))]


@cache
def installed() -> Nvrtc:
    """Of torch's own major version of CUDA: the driver is known to load what that one makes."""
    major = (torch.version.cuda or "??").partition(".")[0]
    system_wide = Path(f"nvrtc64_{major}0_0.dll" if sys.platform == "win32" else f"libnvrtc.so.{major}")
    try:
        return Nvrtc(next(iter(copies_of(major)), system_wide))
    except OSError as error:
        raise CudaError(f"NVRTC does not load; PyTorch's CUDA wheel brings it: {error}") from None
