"""Runs check_install.py for other systems and compilers, on an x86-64 Debian machine.

  wheels    only asks whether all that recon needs has a wheel for each system
  clang     with clang's kernels; needs the package clang
  aarch64   with ARM's Python and torch; needs micromamba, qemu-user and libc6-arm64-cross
  windows   with Windows' Python, torch and ninja, and the host's Zig; needs micromamba, wine and wine64
  macos     only compiles and links the kernels for Apple's processors

What is downloaded, about 3 GB, stays in --work for the next call.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path
from unittest import mock

import host_zig
import ninja

from recon.cpu.build import build
from recon.cpu.compilers import packaged_compiler
from recon.cpu.library import SOURCES

ROOT = Path(__file__).resolve().parents[2]
CHECK = ROOT / "scripts" / "checks" / "check_install.py"
PYTHON, NEWEST_PYTHON = "3.11", "3.15"
# As uv names them.
LINUX, ARM_LINUX = "x86_64-manylinux_2_28", "aarch64-manylinux_2_28"
WINDOWS, MACOS = "x86_64-pc-windows-msvc", "aarch64-apple-darwin"
ARM_TORCH = "torch==2.9.1"  # the last without CUDA; it also has the older way to torch's threads
# Rust's libraries, such as pydantic's, need a function that wine 8 lacks.
PROCESS_PRNG = """
int start(void) { return 1; }
unsigned char SystemFunction036(void*, unsigned long);
__declspec(dllexport) int ProcessPrng(void* to, unsigned long long n) { return SystemFunction036(to, n); }
"""


def run(*command: object, **variables: object) -> None:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    subprocess.run(list(map(str, command)), env=environment, check=True)


def pip_install(target: Path, *arguments: object) -> None:
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", f"--target={target}", *arguments)


def resolved(target: str, torch: str = "torch", python: str = PYTHON) -> list[str]:
    """All that installing recon takes on that system. It fails if any of it has no wheel.

    pip cannot tell, since it takes markers to be about this machine.
    """
    command = [sys.executable, "-m", "uv", "pip", "compile", str(ROOT / "pyproject.toml"), "--constraint=-"]
    command += [f"--python-platform={target}", f"--python-version={python}", "--only-binary=:all:"]
    command += ["--no-header", "--no-annotate", "--no-python-downloads"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    return subprocess.check_output(command, input=torch, env=environment, text=True).split()


def make_python(prefix: Path, system: str, site: str, needs: list[str], platforms: list[str]) -> None:
    """Another system's Python. The host's Zig compiles for it."""
    needs = [need for need in needs if not need.startswith("ziglang==")]
    if (done := prefix / "complete").exists() and done.read_text(encoding="utf-8").split() == needs:
        return
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        prefix,
        "--platform",
        system,
        "-c",
        "conda-forge",
        f"python={PYTHON}",
    )
    tags = ["--only-binary=:all:", f"--python-version={PYTHON}", *(f"--platform={p}" for p in platforms)]
    pip_install(prefix / site, *tags, "--no-deps", "--upgrade", *needs)
    done.write_text("\n".join(needs), encoding="utf-8")


def wheels(work: Path) -> None:
    for target, python in product((LINUX, ARM_LINUX, WINDOWS, MACOS), (PYTHON, NEWEST_PYTHON)):
        print(f"{target}, Python {python}: all {len(resolved(target, python=python))} packages have wheels.")


def clang(work: Path) -> None:
    run(sys.executable, CHECK, CXX="clang++")


def aarch64(work: Path) -> None:
    """The compiler and ninja run on the host; Python, torch and the kernels are emulated."""
    platforms = [*(f"manylinux_2_{minor}_aarch64" for minor in range(17, 29)), "manylinux2014_aarch64"]
    site, needs = f"lib/python{PYTHON}/site-packages", resolved(ARM_LINUX, ARM_TORCH)
    make_python(prefix := work / "aarch64", "linux-aarch64", site, needs, platforms)
    run(
        *(
            "qemu-aarch64",
            "-cpu",
            "neoverse-n1",
            "-L",
            "/usr/aarch64-linux-gnu",
            prefix / "bin/python",
            CHECK,
        ),
        CXX=shlex.join([*packaged_compiler(), "-target", "aarch64-linux-gnu"]),
        RECON_CXXFLAGS="-mcpu=neoverse_n1",
        PATH=f"{ninja.BIN_DIR}:{os.environ['PATH']}",
    )


def windows(work: Path) -> None:
    torch = re.search("torch==.*", (ROOT / "constraints.txt").read_text(encoding="utf-8"))[0]
    make_python(
        prefix := work / "windows", "win-64", "Lib/site-packages", resolved(WINDOWS, torch), ["win_amd64"]
    )
    if not (shim := prefix / "bcryptprimitives.dll").exists():
        (source := prefix / "process_prng.c").write_text(PROCESS_PRNG, encoding="utf-8")
        target = ["-target", "x86_64-windows-gnu", "-O2", "-shared", "-nostdlib", "-Wl,--entry=start"]
        run(packaged_compiler()[0], "cc", *target, source, "-ladvapi32", "-o", shim)
    wine = {
        "WINEPREFIX": work / "wine",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",  # Microsoft's C library; no .NET, no browser
        "WINEPATH": prefix / "Lib/site-packages/bin",
        "KMP_AFFINITY": "disabled",  # torch's OpenMP would ask wine about NUMA
        "LC_ALL": "C.UTF-8",
        "RECON_CACHE": f"Z:{work}/a caché's $name",
    }
    run("wine", "winecfg", "-v", "win10", **wine)
    piped = 'true | wine "$@" 2>&1 | cat'  # under wine, Python cannot open a file as a standard stream
    with host_zig.serving([*packaged_compiler(), "-target", "x86_64-windows-gnu"]) as mailbox:
        compiler = shlex.join(f"Z:{path}" for path in (prefix / "python.exe", host_zig.__file__, mailbox))
        run(
            "bash",
            "-o",
            "pipefail",
            "-c",
            piped,
            "-",
            prefix / "python.exe",
            "-u",
            CHECK,
            CXX=compiler,
            **wine,
        )


def macos(work: Path) -> None:
    compiler = shlex.join([*packaged_compiler(), "-target", "aarch64-macos"])
    with mock.patch.dict(os.environ, CXX=compiler, RECON_CXXFLAGS="-mcpu=apple_m1"):
        print(f"{len(build(sorted(SOURCES.glob('*.cpp'))))} libraries link for macOS. None has run.")


def main() -> None:
    checks = {check.__name__: check for check in (wheels, clang, aarch64, windows, macos)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("systems", nargs="+", choices=checks)
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "systems", help="default: %(default)s")
    args = parser.parse_args()
    work = args.work.resolve()
    pip_install(work / "installed", "--no-deps", "--upgrade", ROOT)
    os.environ.update(PYTHONPATH=str(work / "installed"), RECON_CACHE=str(work / "cache"))
    for system in args.systems:
        checks[system](work)


if __name__ == "__main__":
    main()
