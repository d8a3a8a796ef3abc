"""The console, which may vanish: a closed stream, a `tee` that Ctrl-C ended, a dropped ssh session."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TextIO


def command_line(*words: object) -> str:
    """Quoted as this system reads a command."""
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(list(map(str, words)))


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def expendable(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """While entered, what this stream cannot take is dropped instead of ending the work."""
    stream = getattr(sys, name)
    with open(os.devnull, "w", encoding="utf-8", errors="replace") as nowhere:
        target = nowhere if stream is None or getattr(stream, "closed", False) else stream
        setattr(sys, name, _Forgiving(target))
        try:
            yield
        finally:
            setattr(sys, name, stream)
            try:
                target.flush()
            except OSError:  # Python would fail at the same on its way out, and exit with 120
                os.dup2(nowhere.fileno(), target.fileno())
