"""The losses of the steps since the last log, left on their device until then."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

import torch
from torch import Tensor

MOST_KEPT = 128  # steps


class RecentLosses:
    """Keeps evenly spaced steps, so that neither its memory nor the time to read it grows with their number.

    A running sum would cost a GPU a launch in each step.
    """

    def __init__(self) -> None:
        self.steps, self._spacing = 0, 1
        self._kept: list[Mapping[str, Tensor]] = []

    def add(self, losses: Mapping[str, Tensor]) -> None:
        if self.steps % self._spacing == 0:
            if len(self._kept) == MOST_KEPT:
                self._kept, self._spacing = self._kept[::2], 2 * self._spacing
            self._kept.append(losses)
        self.steps += 1

    def means(self) -> dict[str, float]:
        """Of each loss's finite values. It waits for the device."""
        series = defaultdict(list)
        for losses in self._kept:
            for name, value in losses.items():
                series[name].append(value)
        finite = {name: list(filter(math.isfinite, torch.stack(x).tolist())) for name, x in series.items()}
        return {name: fmean(values) for name, values in finite.items() if values}
