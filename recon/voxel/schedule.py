"""When the grid changes, and how large it then gets. It grows with the rays so far."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    coarse_steps: float = 85
    coarse_share: float = 0.25  # of the run, at most
    first_change: float = 60  # a step
    interval: float = 1.3  # each change comes this many times as late as the last
    grow_until: float = 0.5
    cells: float = 310_000  # after a million rays
    growth_exponent: float = 0.6

    def ends_coarse_stage(self, step: int, progress: float) -> bool:
        return step >= self.coarse_steps or progress >= self.coarse_share

    def is_change_due(self, step: int, progress: float, last_change: int) -> bool:
        return progress < self.grow_until and step >= (self.interval * last_change or self.first_change)

    def cells_after(self, rays: int) -> float:
        return self.cells * (rays / 1e6) ** self.growth_exponent

    def share_of_final(self, progress: float) -> float:
        """For a size that the settings give. The last change reaches it."""
        return min(self.interval * progress / self.grow_until, 1) ** self.growth_exponent
