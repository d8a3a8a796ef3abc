"""Schedules: functions of progress or of the step."""

import torch

from recon.field.protocol import Job
from recon.field.recipe import SHARED


def ramp(progress: float, start: float, end: float) -> float:
    """0 until `start`, 1 from `end`, linear between."""
    return min(max((progress - start) / (end - start), 0.0), 1.0)


def is_due(step: int, interval: int) -> bool:
    return step > 0 and step % interval == 0


def effort(job: Job) -> float:
    """The run's length in minutes of two CPU cores, the same on every rank. Default model sizes follow it."""
    if job.steps is not None:
        return job.steps * job.batches_of_all_ranks / SHARED.steps_a_minute
    assert job.seconds is not None
    pace = (
        SHARED.gpu_pace
        if job.device.type == "cuda"
        else (torch.get_num_threads() / 2) ** SHARED.thread_exponent
    )
    minutes = torch.tensor([job.seconds / 60 * pace], device=job.device)
    job.ranks.sum(minutes)
    return float(minutes)
