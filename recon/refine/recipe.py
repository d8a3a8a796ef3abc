"""The tuned constants of the survey. They are not settings: a release may change any of them."""

from dataclasses import dataclass
from typing import NamedTuple


class Sketch(NamedTuple):
    """A small cloud, fitted quickly."""

    side: int  # of the photos, in pixels, at most
    points: int
    steps: int


@dataclass(frozen=True)
class SurveyRecipe:
    # What `auto` looks at, and what it takes for a fault.
    fewest_steps: int = 1000  # a run that is shorter than any of these three has no time to spare
    least_seconds: float = 40
    seconds_a_view: float = 0.2
    sampled_views: int = 10
    loose_factor: float = 1.4  # on how far tracks miss their points
    loose_pixels: float = 0.03
    uneven: float = 0.07
    outlier_views: int = 32
    excused_views: float = 0.1
    least_outliers: float = 0.006  # of all pixels

    # Aligning a render with its photo. Motions are in pixels.
    aligning_renders: int = 8
    coarsest_side: int = 40
    cells_a_side: int = 32
    clear_motion: float = 0.3
    least_motion: float = 0.04
    aligning_damping: float = 1e-5

    # Corners, on photos of at most `track_side` pixels a side.
    track_side: int = 420
    corner_cells: int = 50  # along a side; each has at most one corner
    most_corners: int = 800
    least_cornerness: float = 1e-4
    descriptor_side: int = 8
    descriptor_spacing: float = 1.4
    kept_photos: int = 300

    # Tracks.
    tracks: int = 16_000  # that are tried
    corners_a_view: tuple[int, int] = (60, 600)
    neighbour_ranks: tuple[int, ...] = (1, 2, 3, 4, 5, 7, 9, 12, 16, 22)
    sampled_ranks: tuple[int, ...] = (1, 2, 3, 4, 6, 9, 13)
    pose_slack: float = 0.06  # radians
    least_likeness: float = 0.65
    clearness: float = 0.75  # the best match's distance over the second's
    patch_side: int = 9
    patch_sigma: float = 2.5
    fitting_steps: int = 7
    warp_stiffness: float = 0.05
    least_fit: float = 0.92

    # Adjusting. Spreads say how wrong each column may be expected to be, and caution how much that counts.
    point_steps: int = 4
    trial_steps: int = 4
    camera_steps: int = 12
    trusted_misses: float = 6.0
    miss_tolerance: float = 1.5  # in median misses
    least_noise: float = 0.01  # pixels
    farthest: float = 20.0
    pose_spreads: tuple[float, ...] = (0.02,) * 6
    lens_spreads: tuple[float, ...] = (0.05, 0.002, 0.001, 0.001, 0.03, 0.005)
    caution: float = 10.0

    # Exposure.
    saturated: float = 0.98
    darkest: float = 0.06
    fewest_tones: int = 12  # that two photos share, to be compared
    sketches: tuple[Sketch, ...] = (Sketch(48, 2500, 300), Sketch(96, 8000, 600))
    rounds: int = 5  # of correction, in each
    tone_cell: int = 3  # pixels
    tone_stiffness: tuple[float, ...] = (2e-3, 2e-3, 2e-3, 2e-3, 1e-4)  # over a typical photo's own
    sheen: float = 0.1  # how much a surface's log brightness may be expected to change with direction
    most_response: float = 0.8

    # Outliers.
    witness_ranks: tuple[int, ...] = (1, 2, 3, 5)
    outlier_fineness: int = 32
    outlier_error: float = 0.1
    outlier_factor: float = 4.0

    # Applying the corrections.
    clipped_below: float = 0.96
    least_clipped: float = 0.002  # of a photo
    same_focal: float = 0.015
    least_explained: float = 0.2  # of the variance of neighbours' corrections


RECIPE = SurveyRecipe()
