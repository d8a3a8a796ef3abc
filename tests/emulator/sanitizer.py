"""Runs Python with the emulated kernels under AddressSanitizer.

python -m tests.emulator.sanitizer -m pytest -s -m emulated tests/optim
"""

import os
import subprocess
import sys

from recon.cpu.build import compiler
from tests.emulator import HERE, SANITIZE


def run_sanitized(*arguments, **options):
    """The sanitizer is loaded first, so that it also guards the ends of torch's allocations."""
    runtimes = [
        subprocess.check_output([*compiler(), f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # it must find the C++ runtime to let exceptions pass
    ]
    settings = "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:redzone=64"
    environment = os.environ | {SANITIZE: "1", "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": settings}
    return subprocess.run([sys.executable, *arguments], env=environment, cwd=HERE.parent.parent, **options)


if __name__ == "__main__":
    sys.exit(run_sanitized(*sys.argv[1:]).returncode)
