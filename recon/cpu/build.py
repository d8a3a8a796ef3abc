"""Compiles C++ sources into the cache, through ninja."""

import os
import platform
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import ninja

from recon.console import command_line
from recon.cpu.compilers import BuildError as BuildError
from recon.cpu.compilers import compiler as compiler
from recon.cpu.compilers import compiler_version as compiler_version
from recon.cpu.compilers import output_of, words
from recon.kernels.cache import PACKAGE, artifact_path, cache_folder, cache_lock, is_whole, store

_FLAGS = (
    "-std=c++17 -O3 -g0 -fPIC -fno-exceptions -fomit-frame-pointer -fopenmp-simd "
    "-fno-math-errno -fno-trapping-math -ffp-contract=fast"
)
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def flags() -> list[str]:
    """`RECON_CXXFLAGS` replaces the flag that chooses the processor."""
    native = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
    return [*_FLAGS.split(), *words(os.environ.get("RECON_CXXFLAGS", native))]


@cache
def _predefined_macros(command: tuple[str, ...]) -> str:
    """They name the compiler's version and every processor feature in use."""
    return "".join(sorted(output_of([*command, "-dM", "-E", "-xc++", "-"]).splitlines()))


def build(sources: list[Path]) -> list[Path]:
    """The shared library of each source. A library appears in the cache whole or not at all."""
    command = (*compiler(), *flags())
    libraries = [artifact_path(source, _SUFFIX, *command, _predefined_macros(command)) for source in sources]
    with ExitStack() as locks:
        for library in sorted(library for library in libraries if not is_whole(library)):
            locks.enter_context(cache_lock(library))
        missing = {lib: source for lib, source in zip(libraries, sources, strict=True) if not is_whole(lib)}
        if missing:
            _compile(command, missing)
    return libraries


def _compile(command: tuple[str, ...], sources: dict[Path, Path]) -> None:
    # Zig would spend a minute on building the C++ library, of which the kernels need only the headers.
    is_zig = any("zig" in Path(word).name for word in compiler())
    linker = [*command, "-shared", *(["-nostdlib++"] if is_zig else [])]
    script = "rule run\n  command = $line\n"
    for library, source in sources.items():
        compiled = f"{library.stem}.o"
        script += _step(compiled, "", [*command, f"-I{PACKAGE}", "-c", str(source)])
        script += _step(library.name, compiled, [*linker, compiled])
    with tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as scratch:
        Path(scratch, "build.ninja").write_bytes(os.fsencode(script))
        output_of([str(Path(ninja.BIN_DIR, "ninja")), "-C", scratch])
        for library in sources:
            store(Path(scratch, library.name), library)


def _step(result: str, needs: str, command: list[str]) -> str:
    line = command_line(*command, "-o", result)
    return f"build {result}: run {needs}\n  line = {line.replace('$', '$$')}\n"
