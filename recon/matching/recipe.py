"""The tuned constants of matching. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """Depths are inverse ones, and cameras are 1 from the subject."""

    # When to give up.
    least_baseline: float = 0.01  # photos from one spot agree on any depth
    least_confirmed: float = 0.2  # of the pixels; with fewer, the poses are loose or the photos far apart

    # The planes.
    rough_side: int = 48  # of a first sweep, which finds each photo's range
    nearest: float = 1 / 0.3
    farthest: float = 1 / 10
    range_margin: float = 0.1
    fewest_planes: int = 32
    most_planes: int = 128
    least_slope: float = 0.2  # a photo that looks down this far is also swept with level planes

    # The cost of a match is 1 − the windows' correlation, plus a difference in brightness.
    sources: int = 4
    radius: int = 2
    noise: float = 1e-4  # a variance
    brightness_weight: float = 1.5
    outside_cost: float = 0.7
    second_share: float = 0.4  # of the second best source; the others may be hidden
    nearness_cost: float = 0.02

    # Smoothing.
    slant_cost: float = 0.15
    jump_cost: float = 2.0
    edge_contrast: float = 0.05  # which halves it

    # Confirming. Tolerances count planes.
    most_cost: float = 0.6
    agreement: float = 1.2
    clearance: float = 2.0
    least_company: float = 0.5  # the share of a pixel's neighbours that are confirmed too
