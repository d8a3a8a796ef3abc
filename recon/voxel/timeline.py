"""When the grid changes."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from recon.voxel.work import Work

Event = Literal["fit", "upsample", "prune"]

MOST_COARSE_SHARE = 0.25
HALF_SIZE_AT = 0.05  # of the fine stage


@dataclass(frozen=True)
class Timeline:
    coarse_share: float = 0.06  # of the run
    full_size_at: float = 0.16  # of the fine stage
    later_prunes: tuple[float, ...] = (0.1, 0.35)  # after the full size
    rays_between_events: int = 200_000  # these two hold under a time limit
    events_until: float = 0.85
    replan_ratio: float = 1.5  # a run that turns out this much longer than planned gets a finer grid,
    replan_until: float = 0.7  # if it has not come further than this

    def for_work(self, work: Work) -> Self:
        """A longer run's coarse stage takes few more steps."""
        return replace(self, coarse_share=min(self.coarse_share / work.length**0.7, MOST_COARSE_SHARE))

    def events(self, doublings: int) -> list[tuple[float, Event]]:
        """By progress, for a fine grid whose cells are halved up to three times."""
        half, full, coarse = HALF_SIZE_AT, self.full_size_at, self.coarse_share
        fine: list[tuple[float, Event]] = [(at, "upsample") for at in (half / 3, half, full)[3 - doublings :]]
        fine += [(at, "prune") for at in ((half + full) / 2, *(full + later for later in self.later_prunes))]
        return [(coarse, "fit"), *((coarse + at * (1 - coarse), event) for at, event in sorted(fine))]

    def events_to_full_size(self, doublings: int) -> int:
        return len(self.events(doublings)) - len(self.later_prunes)
