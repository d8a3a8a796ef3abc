"""Compiles CUDA sources into the cache, with NVRTC. It needs no GPU."""

from pathlib import Path
from typing import Any

from recon.kernels.cache import PACKAGE, artifact_path, cache_lock

SOURCES = Path(__file__).parent


class CudaError(RuntimeError):
    """NVRTC or the driver refused a call."""


def result_of(returned: tuple[Any, ...]) -> Any:
    """Every call in `cuda.bindings` returns its status first."""
    status, *values = returned
    if int(status):
        raise CudaError(status.name)
    return values[0] if len(values) == 1 else tuple(values)


def nvrtc_version() -> str:
    from cuda.bindings import nvrtc

    return "{}.{}".format(*result_of(nvrtc.nvrtcVersion()))


def target_for(capability: tuple[int, int]) -> str:
    """Machine code if NVRTC knows the GPU. Else PTX, which the driver translates."""
    from cuda.bindings import nvrtc

    wanted = 10 * capability[0] + capability[1]
    usable = [known for known in result_of(nvrtc.nvrtcGetSupportedArchs()) if known <= wanted]
    if not usable:
        raise CudaError(f"NVRTC {nvrtc_version()} cannot compile for a GPU as old as sm_{wanted}")
    return f"sm_{wanted}" if wanted in usable else f"compute_{max(usable)}"


def compile_source(source: Path, target: str, *extra: str) -> tuple[bytes, str]:
    """The image (a cubin for `sm_*`, PTX for `compute_*`) and the compiler's log."""
    from cuda.bindings import nvrtc

    options = [option.encode() for option in (*_options(target), f"--include-path={PACKAGE}", *extra)]
    program = result_of(nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace")
        if int(status):
            raise CudaError(f"{source.name} does not compile for {target}: {status.name}\n{text}")
        if target.startswith("sm_"):
            return _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
        return _read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_image(source: Path, target: str) -> bytes:
    """An image appears in the cache whole or not at all."""
    image = artifact_path(source, f".{target}", nvrtc_version(), *_options(target))
    if not image.exists():
        with cache_lock(image):
            if not image.exists():
                partial = Path(f"{image}.partial")
                partial.write_bytes(compile_source(source, target)[0])
                partial.replace(image)
    return image.read_bytes()


def _options(target: str) -> list[str]:
    return ["--std=c++17", f"--gpu-architecture={target}"]


def _read(program: Any, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(result_of(get_size(program)))
    result_of(get(program, buffer))
    return bytes(buffer)
