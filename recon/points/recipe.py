"""The tuned constants of point training. They are not settings: a release may change any of them."""

from dataclasses import dataclass, replace
from typing import Self

from recon.learning.schedule import ramp


@dataclass(frozen=True)
class Recipe:
    """For a run of `short_run` batches. `for_work` scales it to others."""

    short_run: int = 3000

    # Learning rates fall to their final share: the means' from the start, the others' from `decay_from`.
    mean_rate: float = 1.5e-3
    scale_rate: float = 0.075
    rotation_rate: float = 0.04
    opacity_rate: float = 0.2
    color_rate: float = 0.025
    harmonics_rate: float = 0.017
    rate_factor: float = 1.0  # on all but the means'
    mean_factor: float = 1.0
    full_rates_until: int = 1250  # batches; both factors fall in a longer run
    # Past both of these, more steps would overfit. They cover the same ground in smaller ones.
    stretched_batches: float = 9000
    stretched_passes: float = 200
    full_mean_side: float = 250  # pixels; in larger photos the means take smaller steps
    decay_from: float = 0.55
    landing_from: float = 0.9  # a last, linear fall, which takes the noise of single views out
    landing_drop: float = 0.95
    mean_final: float = 0.065
    other_final: float = 0.55
    beta1: float = 0.6  # a point may go unseen for many steps, so long momentum is stale
    beta2: float = 0.995
    per_row_steps: bool = True

    # The higher bands of spherical harmonics.
    harmonics_from: float = 0.03
    all_harmonics_at: float = 0.09
    harmonics_interval: int = 6  # steps between updates
    harmonics_views: int = 160  # with fewer views they overfit, and learn more slowly in proportion

    # What a step trains on.
    first_side: float = 110  # pixels
    sharp_from: float = 0.25  # from here on, small images take every n-th pixel instead of averaging
    full_size_at: float = 0.85
    size_power: float = 0.7
    random_background_until: float = 0.5  # for photos with alpha
    # Stopping rays early saves time, but the last steps must see the image nearly as a viewer will.
    min_transmittance: float = 5e-3
    transmittance_final: float = 0.1
    transmittance_fall: tuple[float, float] = (0.85, 0.97)

    pair_interval: int = 16  # steps between a GPU's checks that the tile lists still fit

    # The budget, unless it is set.
    budget: float = 120_000
    points_a_pixel: float = 3.0  # of the subject, at most
    pixels_a_point: float = 12  # in all photos together; a longer run raises that limit only this far
    fewest_points: int = 100

    # The first points.
    first_share: float = 0.5  # of the budget
    thinning: float = 1.5  # how strongly the choice among too many favours points with room around them
    trusted_share: float = 0.25  # of a dense cloud with confidences
    trust_exponent: float = 4.0
    sky_depth: float = 4.0  # in the capture's radii
    sky_side: int = 24  # of the grid over a photo whose empty cells get distant points
    sky_views: int = 16
    lowest_sky: float = -0.3  # in a wide capture: the sine of its angle above the horizon
    random_depths: tuple[float, float] = (0.6, 1.6)  # where a view's are unknown
    largest_spacing: float = 0.05  # of 1, or of a distant point's distance
    initial_opacity: float = 0.2
    initial_size: float = 0.5  # of the distance to the neighbours

    # Densification.
    interval: int = 100
    grow_until: float = 0.7
    refine_until: float = 0.85
    most_growth: float = 0.4  # at one time
    size_exponent: float = 0.3  # 1 would favour small splats as AbsGS does
    grow_views_exponent: float = 0.5  # 1 would give what few views see as many points as the subject
    inherited_error: float = 0.3
    min_opacity: float = 0.01
    min_contribution: float = 0.02  # of the median point's
    prune_views_exponent: float = 0.75  # 1 would judge a point only by the views that see it
    clone_below: float = 2.0  # reach, in pixels
    clone_offset: float = 0.3  # in standard deviations
    split_offset: float = 0.8
    split_length: float = 0.55
    split_width: float = 0.9
    split_opacity: float = 0.75

    # What a Gaussian may be.
    largest_scale: float = 0.2  # of its distance from the nearest camera; a larger one veils other views
    least_pixels: float = 0.05  # a standard deviation, as the nearest camera would see it
    most_elongation: float = 20  # the longest axis over the second
    opacity_decay: float = 0.035  # of its rate, in each step that sees the point
    decay_passes: float = 20  # a run with fewer passes over its photos overfits less, and fades less
    restraint_interval: int = 8  # steps between applying the least size, elongation and fading

    # Few photos.
    dropout: float = 0.4  # where they are scarcest
    extra_decay: float = 2.0  # times `opacity_decay`
    dome_from: int = 4000  # a smaller budget has none to spare
    dome_sharpness: float = 30  # a photo's pixel colours the dome within about the root of 2 over this
    open_sky_side: int = 150
    least_sky: float = 0.02  # of a photo
    nearest_sky: float = 3.0
    sky_clearance: float = 2.0  # in standard deviations

    # Ages, from which per-point rates follow.
    confident_age: float = 120  # of a first point that is certain
    inherited_age: float = 0.15

    def mean_factor_at(self, progress: float, side: float) -> float:
        return self.mean_factor * min(self.full_mean_side / side, 1) ** 0.6 * self.mean_final**progress

    def min_transmittance_at(self, progress: float) -> float:
        return self.min_transmittance * self.transmittance_final ** ramp(progress, *self.transmittance_fall)

    def for_work(self, batches: float, views: int, scarcity: float = 0.0) -> Self:
        """A longer run fits more points with smaller steps, and needs hardly more small images or resizes."""
        length = batches / self.short_run
        longer = max(length, 1)
        calmer = max(batches / self.full_rates_until, 1)
        roomy = max(length / 4, 1)  # on its first, small images, a timed run seems 4 times as long
        overfitting = min(batches / views / self.decay_passes, 1)
        stretch = max(batches / max(self.stretched_batches, self.stretched_passes * views), 1) ** 0.54
        densest = max(self.points_a_pixel, views / self.pixels_a_point)
        return replace(
            self,
            dropout=self.dropout * scarcity * overfitting,
            budget=self.budget * max(length**0.4, length**0.75),
            points_a_pixel=min(self.points_a_pixel * length**0.3, densest),
            rate_factor=self.rate_factor / calmer**0.46 / stretch,
            mean_factor=self.mean_factor / calmer**0.3 / stretch,
            first_side=self.first_side * roomy**0.2,
            sharp_from=self.sharp_from / roomy**0.8,
            full_size_at=self.full_size_at / roomy**0.2,
            opacity_decay=self.opacity_decay * overfitting * (1 + self.extra_decay * scarcity),
            interval=round(self.interval * longer**0.3),
        )
