"""Schedules: functions of progress or of the step."""

import math

from recon.field.protocol import Job

GUESSED_PACE = 50  # steps a second, for a run's start
GUESS_STEPS = 10  # the guess counts as this many


def ramp(progress: float, start: float, end: float) -> float:
    """0 until `start`, 1 from `end`, linear between."""
    return min(max((progress - start) / (end - start), 0.0), 1.0)


def is_due(step: int, interval: int) -> bool:
    return step > 0 and step % interval == 0


def expected_batches(job: Job, step: int, progress: float) -> float:
    """How many batches the whole run will take, on all ranks. Default sizes and rates follow it.

    Under a time limit it is the pace so far, carried on. A guess stands in until there is a pace.
    """
    steps = job.steps or math.inf
    if job.seconds is not None:
        guessed_share = GUESS_STEPS / (GUESSED_PACE * job.seconds)
        steps = min(steps, (step + GUESS_STEPS) / (progress + guessed_share))
    return steps * job.batches_of_all_ranks
