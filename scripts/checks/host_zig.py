"""Lends this machine's Zig to Windows programs under wine 8, which lacks calls that Windows' Zig makes.

Under wine, `python host_zig.py MAILBOX ARGUMENTS...` is the compiler. It posts its arguments as a file.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def post(path: Path, content: object) -> None:
    path.with_suffix(".unsent").write_text(json.dumps(content), encoding="utf-8")
    path.with_suffix(".unsent").replace(path)


@contextmanager
def serving(compiler: list[str]) -> Iterator[str]:
    """Yields the mailbox."""
    done = threading.Event()

    def serve() -> None:
        while not done.wait(0.1):
            for request in Path(mailbox).glob("*.request"):
                words = json.loads(request.read_bytes())
                request.unlink()
                folder, *arguments = (word.replace("Z:\\", "/").replace("\\", "/") for word in words)
                result = subprocess.run(
                    [*compiler, *arguments], cwd=folder, input="", capture_output=True, text=True
                )
                post(request.with_suffix(".reply"), [result.returncode, result.stdout + result.stderr])

    with TemporaryDirectory() as mailbox:
        (server := threading.Thread(target=serve)).start()
        try:
            yield mailbox
        finally:
            done.set()
            server.join()


def main() -> int:
    reply = Path(sys.argv[1], f"{time.time_ns()}-{os.getpid()}.reply")
    post(reply.with_suffix(".request"), [os.getcwd(), *sys.argv[2:]])
    while not reply.exists():
        time.sleep(0.1)
    status, output = json.loads(reply.read_bytes())
    sys.stdout.buffer.write(output.encode())
    return status


if __name__ == "__main__":
    sys.exit(main())
