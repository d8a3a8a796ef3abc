"""Compiles C++ sources into the cache, through ninja."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import ninja
import torch

from recon.kernels.cache import PACKAGE, artifact_path, cache_folder, cache_lock

_FLAGS = shlex.split("-std=c++17 -O3 -fPIC -shared -fno-math-errno -fno-trapping-math -ffp-contract=fast")


class BuildError(RuntimeError):
    """The compiler is missing, or it refused a source."""


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def compiler_version() -> str:
    return _output_of([*compiler(), "--version"]).partition("\n")[0]


def flags() -> list[str]:
    """`RECON_CXXFLAGS` replaces the flags that choose the processor."""
    target = shlex.split(os.environ.get("RECON_CXXFLAGS", "-march=native"))
    if sys.platform == "darwin":  # Apple's compiler has no OpenMP of its own; torch ships one
        headers = Path(torch.__file__).parent / "include"
        openmp = ["-Xpreprocessor", "-fopenmp", f"-I{headers}", "-undefined", "dynamic_lookup"]
        return [*_FLAGS, *target, *openmp]
    return [*_FLAGS, *target, "-fopenmp"]


@cache
def _predefined_macros(command: tuple[str, ...]) -> str:
    """They name the compiler's version and every processor feature in use."""
    return "".join(sorted(_output_of([*command, "-dM", "-E", "-x", "c++", os.devnull]).splitlines()))


def _output_of(command: list[str]) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode:
        raise BuildError(result.stdout + result.stderr)
    return result.stdout


def build(sources: list[Path]) -> list[Path]:
    """The shared library of each source. A library appears in the cache whole or not at all."""
    command = (*compiler(), *flags())
    libraries = [artifact_path(source, ".so", *command, _predefined_macros(command)) for source in sources]
    with ExitStack() as locks:
        for library in sorted(library for library in libraries if not library.exists()):
            locks.enter_context(cache_lock(library))
        missing = {lib: source for lib, source in zip(libraries, sources, strict=True) if not lib.exists()}
        if missing:
            _compile(command, missing)
    return libraries


def _compile(command: tuple[str, ...], sources: dict[Path, Path]) -> None:
    script = "rule compile\n  command = $line\n"
    for library, source in sources.items():
        line = shlex.join([*command, f"-I{PACKAGE}", str(source), "-o", library.name])
        script += f"build {library.name}: compile\n  line = {line.replace('$', '$$')}\n"
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        Path(scratch, "build.ninja").write_text(script, encoding="utf-8")
        _output_of([str(Path(ninja.BIN_DIR, "ninja")), "-C", scratch])
        for library in sources:
            Path(scratch, library.name).replace(library)
