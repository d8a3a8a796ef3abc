"""Finds a C++ compiler: the user's, the system's, or the one in the ziglang package."""

import os
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from recon.kernels.cache import cache_folder


class BuildError(RuntimeError):
    """The compiler is missing, or it refused a source."""


def compiler() -> list[str]:
    """Only on Linux does the system's come first.

    A Mac's may be a stub that opens an installer, and MinGW's GCC misaligns AVX vectors on the stack.
    """
    if chosen := os.environ.get("CXX"):
        return [chosen] if shutil.which(chosen) else words(chosen)
    zig = packaged_compiler()
    return ["c++"] if zig is None or (sys.platform == "linux" and _is_usable(shutil.which("c++"))) else zig


def packaged_compiler() -> list[str] | None:
    """Zig's clang, which brings its own headers and linker."""
    spec = find_spec("ziglang")
    return [str(Path(spec.origin).with_name("zig")), "c++"] if spec and spec.origin else None


def compiler_version() -> str:
    return output_of([*compiler(), "--version"]).partition("\n")[0]


def words(text: str) -> list[str]:
    """Splits a variable as a shell would. On Windows, a backslash is part of a path."""
    return shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)


def output_of(command: list[str], source: str = "") -> str:
    zigs = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(cache_folder() / "zig"))
    try:
        result = subprocess.run(
            command,
            input=source,
            env=zigs | dict(os.environ),
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode:
        raise BuildError(result.stdout + result.stderr)
    return result.stdout


@cache
def _is_usable(program: str | None) -> bool:
    """It may be too old, or lack its headers."""
    try:
        return bool(program and output_of([program, "-std=c++17", "-E", "-xc++", "-"], "#include <cstring>"))
    except BuildError:
        return False
