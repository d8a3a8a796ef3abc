"""Windows, macOS and a Linux with no compiler build the kernels with clang, which optimises unlike GCC."""

import os
import shlex
import subprocess
import sys

from recon.cpu.compilers import packaged_compiler


def test_its_kernels_pass_every_self_check():
    environment = os.environ | {"CXX": shlex.join(packaged_compiler())}
    command = [sys.executable, "-m", "recon", "doctor"]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "clang" in done.stdout and "adam: ok" in done.stdout
