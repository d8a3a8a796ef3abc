"""Training time: how much has passed, how far along the run is, and when a chore is due."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

ALMOST_DONE = math.nextafter(1.0, 0.0)
ADVANCE = 0.15  # of an allowance, which is there from the start
FULL_RUN_SECONDS, MOST_BOOST = 160.0, 2.5  # a shorter run gets this one's allowance, within that factor


class Clock:
    """Wall time in seconds, counted on from `seconds`, less any pauses."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._origin = time.perf_counter() - seconds
        self._stopped_at: float | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin if self._stopped_at is None else self._stopped_at

    @contextmanager
    def paused(self) -> Iterator[None]:
        outer, self._stopped_at = self._stopped_at, self.seconds
        try:
            yield
        finally:
            self._origin = time.perf_counter() - self._stopped_at
            self._stopped_at = outer


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0  # steps taken
    progress: float = 0.0  # exactly 1 once the run is over
    seconds: float = 0.0
    setup_seconds: float = 0.0  # up to the end of the first step


@dataclass(frozen=True)
class Preparation:
    """Seconds of wall time before the first step, summed over every resume."""

    poses: float = 0.0
    loading: float = 0.0
    calibration: float = 0.0  # this alone is also a part of the training time

    def after_loading(self, seconds: float, poses: float) -> Self:
        """`poses` is the part of these `seconds` that went on estimating them."""
        return replace(self, poses=self.poses + poses, loading=self.loading + seconds - poses)


class Schedule:
    """Turns steps and seconds into progress, which never falls."""

    def __init__(self, steps: int | None, seconds: float | None) -> None:
        self.steps, self.seconds = steps, seconds
        self._durations: deque[float] = deque(maxlen=9)
        self._ticking = False

    def tick(self, position: Position, now: float) -> None:
        """Notes the time at the end of a step."""
        if self._ticking:
            self._durations.append(now - position.seconds)
        elif position.setup_seconds == 0:
            position.setup_seconds = now
        self._ticking, position.seconds = True, now

    def progress(self, position: Position) -> float:
        """1 once no further step fits."""
        fractions = [position.progress]
        if self.steps is not None:
            if position.step >= self.steps:
                return 1.0
            fractions.append(position.step / self.steps)
        if self.seconds is not None:
            # The median, so that one slow step, such as an upsampling, does not end the run early.
            if position.seconds + 1.5 * median(self._durations or [0.0]) >= self.seconds:
                return 1.0
            setup = position.setup_seconds
            fractions.append((position.seconds - setup) / (self.seconds - setup))
        return min(max(fractions), ALMOST_DONE)


class Chore:
    """Due every `interval` seconds, or up to `longest` where it would take more than `share` of the time."""

    def __init__(self, clock: Clock, interval: float, share: float, longest: float = math.inf) -> None:
        self._clock, self._interval, self._share, self._longest = clock, interval, share, longest
        self._next = clock.seconds + interval
        self._cost = interval / 8  # a guess, until it has been done once

    def due(self, deadline: float | None) -> bool:
        """Never so near the deadline that the chore might overrun it."""
        now = self._clock.seconds
        return now >= self._next and (deadline is None or now + 2 * self._cost < deadline)

    @contextmanager
    def doing(self) -> Iterator[None]:
        start = self._clock.seconds
        yield
        end = self._clock.seconds
        self._cost = end - start
        self._next = end + min(max(self._interval, self._cost / self._share), self._longest)


class Allowance:
    """A share of the run's time, saved up as it goes. Work that was slow once is not put off for long."""

    def __init__(self, clock: Clock, share: float) -> None:
        self._clock, self._share, self._start = clock, share, clock.seconds
        self._spent = self.last_cost = 0.0

    def saved(self, run_seconds: float) -> float:
        boost = min(max(FULL_RUN_SECONDS / max(run_seconds, 1), 1), MOST_BOOST)
        earning = ADVANCE * run_seconds + (1 - ADVANCE) * (self._clock.seconds - self._start)
        return boost * self._share * earning - self._spent

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = self._clock.seconds
        yield
        self.last_cost = self._clock.seconds - start
        self._spent += self.last_cost
