"""How large a capture is, and into how many parts it is split."""

import math

from recon.data.covering import covering_views
from recon.data.scene import View

USUAL_VIEWS, USUAL_COVERING = 250, 32  # of a large ordinary capture: all its views, and enough to show it
PART_VIEWS = 375  # at least, and without those that parts share


def extent(views: list[View]) -> float:
    """In ordinary captures, and at least 1. More photos of the same place add nothing."""
    return max(min(len(views) / USUAL_VIEWS, len(covering_views(views, 1)) / USUAL_COVERING), 1)


def part_count(views: list[View], ranks: int) -> int:
    """If there are several, every rank gets as many."""
    count = int(extent(views) * USUAL_VIEWS / PART_VIEWS + 1e-9)
    return 1 if count < 2 else ranks * math.ceil(count / ranks)
