"""The tuned constants of matching. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """Depths are inverse ones, and cameras are 1 from the subject."""

    # When to give up.
    least_baseline: float = 0.01  # photos from one spot agree on any depth
    least_confirmed: float = 0.2  # of the textured pixels; with fewer, poses are loose or photos far apart

    # The planes.
    rough_side: int = 48  # of a first sweep, which finds each photo's range
    nearest: float = 1 / 0.3
    nearest_factor: float = 2.5  # or this much nearer than the model's points, which miss plain ground
    farthest: float = 1 / 10
    range_margin: float = 0.1
    fewest_planes: int = 32
    most_planes: int = 128
    least_slope: float = 0.2  # a photo that looks down this far is also swept with level planes
    least_ahead: float = 0.8  # a cosine; a camera that moves along its view is also swept with walls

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
    judges: int = 31  # the most similar photos
    most_cost: float = 0.6
    agreement: float = 1.2
    clearance: float = 2.0
    background: float = 1 / 4  # on a walk, what seems further may be a cloud, and would hang in the way
    least_company: float = 0.5  # the share of a pixel's neighbours that are confirmed too
