"""Trains a coarse model of the whole scene, and then one part after another in its place."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from recon.data.sampling import generator_for
from recon.data.scene import Points
from recon.errors import InputError
from recon.field.protocol import Job, Report, State
from recon.field.ranks import Ranks
from recon.learning.stored import stored_count, stored_tensor
from recon.partition.assembly import Assembly, cut_out, seeds_of, seen_by
from recon.partition.cells import CPU, Cells
from recon.partition.timetable import Timetable
from recon.points import Gaussians, PointField, PointLearner
from recon.points.gaussians import ROW_SHAPES

COARSE_SHARE = 0.1  # of the run

Make = Callable[[Job, State | None], PointLearner]

log = logging.getLogger(__name__)


class PartsLearner:
    """A part is an ordinary run on the views that see its cell, of which what lies in the cell is kept.

    The ranks train the coarse model together, and each part alone. Only rank 0 holds the result.
    `reach` must follow each step.
    """

    _cells: Cells  # these follow the coarse model
    _assembly: Assembly  # on rank 0

    def __init__(self, job: Job, count: int, state: State | None, make_coarse: Make, make_part: Make) -> None:
        self._job, self._count, self._make_part = job, count, make_part
        self._progress: float | None = None  # of the run, at a step that `reach` has yet to follow
        self._timetable = Timetable([COARSE_SHARE, 1 - COARSE_SHARE], [0.0, 0.0])
        self._learner: PointLearner | None = None  # this rank's
        self._steps = 0  # that it has taken
        self._seeds = seeds_of(job.scene.points)  # until the assembly takes them
        self._begun: dict[int, State] = {}  # on rank 0: parts that a checkpoint interrupted
        self._is_split = self._is_between_rounds = False
        if state is not None:
            self._restore(state)
        if not self._is_split:
            self._learner = make_coarse(_shortened(job, COARSE_SHARE), state and state["parts"]["learner"])

    @property
    def field(self) -> PointField:
        """The finished parts, and the coarse model elsewhere. Other ranks than 0 end with an empty one."""
        if not self._is_split:
            return self._current.field
        if self._job.ranks.rank == 0:
            return self._assembly.field
        return PointField(Gaussians(*(torch.zeros(0, *row) for row in ROW_SHAPES.values())))

    def step(self, step: int, progress: float) -> dict[str, Tensor]:
        self._progress = progress
        if self._is_between_rounds:
            self._begin_round(progress)
        if self._learner is None:  # fewer parts are left than there are ranks
            return {}
        task = self._timetable.rounds[0][self._job.ranks.rank if self._is_split else 0]
        self._steps += 1
        return self._learner.step(self._steps - 1, self._timetable.done[task])

    def reach(self, progress: float) -> bool:
        """The run has come this far. Returns whether that finished the coarse model or a part."""
        if self._progress is None:
            return False
        ended, self._progress = self._timetable.advance(self._progress, progress), None
        if not ended:
            return False
        if self._is_split:
            self._keep(ended)
        else:
            self._split()
        self._learner, self._is_between_rounds = None, True
        if progress == 1 and self._timetable.rounds:
            log.warning("The run was too short for all of its parts, and some stay coarse. Lengthen it.")
        return True

    def report(self) -> Report:
        report = Report() if self._learner is None else self._learner.report()
        finished = {"run/finished_parts": float(self._is_split * self._timetable.done.count(1))}
        return replace(report, scalars=report.scalars | finished)

    def state_dict(self) -> State:
        own: State = {"count": self._count, "done": torch.tensor(self._timetable.done, dtype=torch.float64)}
        if not self._is_split:
            coarse = self._current.state_dict()
            own |= {"learner": coarse, "steps": self._steps, "seeds": self._seeds}
            return {"field": coarse["field"], "parts": own}
        ranks, current = self._job.ranks, [] if self._is_between_rounds else self._timetable.rounds[0]
        begun = {part: ranks.passed(self._part_state, rank, 0) for rank, part in enumerate(current)}
        own |= {"cells": self._cells.state_dict(), "begun": self._begun | begun}
        if ranks.rank == 0:
            own |= self._assembly.state_dict()
        return {"field": self.field.state_dict(), "parts": own}

    @property
    def _current(self) -> PointLearner:
        assert self._learner is not None
        return self._learner

    def _restore(self, state: State) -> None:
        own, job = state["parts"], self._job
        if "cells" in own:
            self._take_cells(own["cells"])
        else:
            self._steps, self._seeds = stored_count(own, "steps"), stored_tensor(own, "seeds", (None, 6), CPU)
        done = stored_tensor(own, "done", (len(self._timetable.done),), CPU, torch.float64)
        if done.min() < 0 or done.max() > 1:
            raise InputError("the stored progress of each part must be from 0 to 1")
        self._timetable.done = done.tolist()
        if self._is_split and job.ranks.rank == 0:
            self._assembly = Assembly.from_state(state["field"], own, job.device)
            self._begun = dict(own["begun"])

    def _split(self) -> None:
        job, coarse, seeds, found = self._job, self._current.field, self._seeds, {}
        if job.ranks.rank == 0:
            cells = Cells.of(coarse, job.scene.train, self._count)
            self._assembly, found = Assembly.of(coarse, seeds, cells, job.device), cells.state_dict()
        for rank in range(job.ranks.size):
            if state := job.ranks.passed(lambda: found, 0, rank):
                self._take_cells(state)

    def _take_cells(self, state: State) -> None:
        self._cells = cells = Cells.from_state(state, self._count, len(self._job.scene.train))
        self._timetable = Timetable(cells.views.sum(1).tolist(), [0.0] * self._count, self._job.ranks.size)
        self._seeds, self._is_split, self._is_between_rounds = seeds_of(None), True, True

    def _begin_round(self, progress: float) -> None:
        timetable, self._is_between_rounds = self._timetable, False
        if not timetable.rounds:  # a finished run was lengthened
            timetable.done = [0.0] * self._count
        own = None
        for rank, part in enumerate(timetable.rounds[0]):
            log.info("Part %d of %d: %s photos", part + 1, self._count, f"{timetable.sizes[part]:,}")
            if start := self._job.ranks.passed(partial(self._start_of, part), 0, rank):
                own = part, start, timetable.share(part, progress)
        if own:
            self._begin(*own)

    def _start_of(self, part: int) -> State:
        if part in self._begun:
            return self._begun.pop(part)
        start = self._assembly.start_of(part, self._cells, generator_for(self._job.seed, "part", part))
        return {"steps": 0, "learner": {"field": start.state_dict()}}

    def _begin(self, part: int, start: State, share: float) -> None:
        job, state, points = self._job, start["learner"], None
        views = [job.scene.train[number] for number in self._cells.views[part].nonzero()[:, 0].tolist()]
        if state.keys() == {"field"}:
            splat = (
                seen_by(views, PointField.from_state(state["field"], job.device)).gaussians.to(CPU).tensors()
            )
            state, points = None, Points(splat.pop("means"), splat=splat)
        job = replace(job, scene=replace(job.scene, train=views, points=points), ranks=Ranks())
        self._learner, self._steps = (
            self._make_part(_shortened(job, share), state),
            stored_count(start, "steps"),
        )

    def _part_state(self) -> State:
        """Several ranks leave out their optimizers, which together might not fit on one machine."""
        learner, is_alone = self._current, self._job.ranks.size == 1
        state = learner.state_dict() if is_alone else {"field": learner.field.state_dict()}
        return {"steps": self._steps, "learner": state}

    def _keep(self, parts: list[int]) -> None:
        ranks, own = self._job.ranks, {}
        if self._learner is not None:
            own = cut_out(self._learner.field, self._cells, parts[ranks.rank]).state_dict()
            self._learner = None
        for rank, part in enumerate(parts):
            if state := ranks.passed(lambda: own, rank, 0):
                self._assembly.replace_part(part, PointField.from_state(state, CPU))


def for_other_ranks(state: State) -> State:
    """Of any learner's state, what they need to resume. Rank 0 hands out the Gaussians of each part."""
    own = state.get("parts", {})
    return {"parts": {key: own[key] for key in ("count", "done", "cells")}} if "cells" in own else state


def _shortened(job: Job, share: float) -> Job:
    steps = job.steps and max(math.ceil(share * job.steps - 0.001), 1)
    return replace(job, steps=steps, seconds=job.seconds and share * job.seconds)
