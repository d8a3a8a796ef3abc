"""Shares what is left of a run among the tasks that are left, so that its length and ranks may change."""

from dataclasses import dataclass

ROUNDING = 1e-9


@dataclass
class Timetable:
    """Tasks are done in order, `width` at a time. Those of a round end together."""

    sizes: list[float]
    done: list[float]  # each task's own progress
    width: int = 1

    @property
    def rounds(self) -> list[list[int]]:
        left = [task for task, done in enumerate(self.done) if done < 1]
        return [left[first : first + self.width] for first in range(0, len(left), self.width)]

    def share(self, task: int, progress: float) -> float:
        """Of the run, that the whole of a current task would take at its pace."""
        return self._span(progress) / (1 - self.done[task])

    def advance(self, before: float, now: float) -> list[int]:
        """From one progress of the run to another. Returns the tasks that this ends."""
        tasks, part = self.rounds[0], (now - before) / self._span(before)
        ends = part > 1 - ROUNDING
        for task in tasks:
            self.done[task] = 1.0 if ends else self.done[task] + part * (1 - self.done[task])
        return tasks if ends else []

    def _span(self, progress: float) -> float:
        """Until the current round ends."""
        work = [max(self.sizes[task] * (1 - self.done[task]) for task in tasks) for tasks in self.rounds]
        return (1 - progress) * work[0] / sum(work)
