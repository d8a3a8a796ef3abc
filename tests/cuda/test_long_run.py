"""A million replayed steps of a millisecond each, under the mock driver and a simulated clock."""

import weakref
from itertools import pairwise
from types import SimpleNamespace

import torch

from recon import cuda
from recon.field.protocol import Job, Report
from recon.kernels.structs import pack
from recon.kernels.workspace import Workspace
from recon.learning.replay import Replays
from recon.training import clock
from recon.training.monitor import Monitor
from tests.field.scenes import ball_scene
from tests.training.toy import ToyField

STEPS, RESIZE_INTERVAL = 10**6, 1000
STEP_SECONDS, READ_SECONDS = 1e-3, 5e-6  # the second for each loss that is read


class Log:
    """In the place of the event file."""

    def __init__(self):
        self.steps = {"loss/total": [], "psnr/train": []}

    def scalars(self, step, values):
        for tag in self.steps.keys() & values.keys():
            self.steps[tag].append(step)


def test_memory_and_the_logs_interval_stay_bounded(driver_state, monkeypatch):
    time, stack, host = SimpleNamespace(now=0.0), torch.stack, torch.device("cpu")

    def timed_stack(tensors, *options):
        time.now += READ_SECONDS * len(tensors)
        return stack(tensors, *options)

    def plainly():
        sums = cuda.sum_arguments(totals := torch.zeros(1), 1, Workspace(host))
        cuda.launch("adam", "adam_flat", pack("RayLossArgs", host, sums=sums), 1, 256)
        return {"loss": totals[0]}

    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: time.now))
    monkeypatch.setattr(torch, "stack", timed_stack)
    monkeypatch.setattr(torch, "empty_like", torch.zeros_like)
    monkeypatch.setattr(Monitor, "_log_preview", lambda *_: None)
    job, position, log = Job(ball_scene(1), steps=STEPS), clock.Position(), Log()
    learner = SimpleNamespace(field=ToyField(torch.zeros(3)), report=Report)
    monitor = Monitor(log, learner, job.scene, job, clock.Schedule(STEPS, None), clock.Clock(), position)
    replays, alive, most_alive = Replays(job), weakref.WeakSet(), 0
    replays.are_possible = True
    for step in range(STEPS):
        if step % RESIZE_INTERVAL == 0:
            assert driver_state["graphs"].value <= 2 and most_alive < 200
            replays.forget()
        losses = replays.take("steady", position.progress, plainly)
        alive.add(losses["loss"])
        time.now += STEP_SECONDS
        position.step, position.progress, position.seconds = step + 1, (step + 1) / STEPS, time.now
        monitor.after_step(losses)
        most_alive = max(most_alive, len(alive))
    monitor.close()
    assert driver_state["replays"].value == STEPS - STEPS // RESIZE_INTERVAL
    for steps in log.steps.values():
        assert max(later - earlier for earlier, later in pairwise([0, *steps, STEPS])) * STEP_SECONDS < 1
    assert time.now < 1.01 * STEPS * STEP_SECONDS
