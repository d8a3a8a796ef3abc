"""Ctrl-C and the other requests to stop, deferred to a moment when the run can be saved."""

import signal
import threading
from typing import Any, Self

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # Windows lacks the third, and alone has the fourth


class Stopped(KeyboardInterrupt):
    """Training was stopped by a signal, and saved."""

    def __init__(self, signal: int, step: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. Add --resume to the same command to continue.")
        self.signal = signal


class StopRequest:
    """While entered, notes a signal in `signal` instead of dying of it. A second Ctrl-C is not deferred."""

    def __init__(self) -> None:
        self.signal = 0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only it may set handlers
            for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
                under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
