"""The tuned constants of voxel training. They are not settings: a release may change any of them."""

import math
from dataclasses import dataclass, replace
from typing import Self

from recon.learning.schedule import ramp


@dataclass(frozen=True)
class Recipe:
    """For a run of `short_run` batches. `for_work` scales it to others."""

    short_run: int = 3000
    settling_batches: tuple[float, float] = (1000, 4000)
    settling_batches_a_pixel: tuple[float, float] = (2e-4, 2e-3)
    saturating_batches_a_pixel: tuple[float, float] = (0.03, 0.07)
    replan_ratio: float = 1.5  # a run that turns out this much longer than planned gets a finer grid,
    replan_until: float = 0.7  # if it has not come further than this

    # The space. What cameras see is about 1 from them.
    forward_degrees: float = 25  # a forward capture's cameras look within this of one direction,
    forward_slope: float = 1.5  # and see no further aside than this x/z
    inner_size: float = 0.45  # half the side of an unbounded scene's box, in the capture's radii
    object_near: float = 0.1
    forward_near: float = 0.8  # these two are shares of the nearest depth that any view has
    unbounded_near: float = 0.6
    nearest_depth: float = 0.4  # where no view has one

    # The final grid, unless it is set.
    resolution: float = 155
    cells_a_pixel: float = 1.4  # along a side of the subject, at most; a finer grid overfits
    least_resolution: int = 16
    most_resolution: int = 1024
    layers: int = 24  # the budget, in squares of the resolution

    # The coarse stage.
    coarse_resolution: int = 48
    coarse_share: float = 0.06
    most_coarse_share: float = 0.25
    solid_density: float = 0.02  # the fine grid is fitted around denser cells
    initial_alpha: float = 1e-4
    alpha_at_points: float = 0.3
    coarse_density_rate: float = 0.4
    coarse_feature_rate: float = 0.2
    coarse_samples: int = 60_000
    coarse_min_alpha: float = 1e-5

    # The coarse stage by itself, which seeds points.
    seed_steps: float = 245  # a longer run takes more, by the root
    most_seed_steps: int = 600
    seed_views: int = 40
    seed_side: int = 96  # of the grid of rays through each
    seed_min_alpha: float = 1e-3
    seed_alpha: float = 0.3  # of a ray that gives a point
    seed_spread: float = 0.01  # in depth, since the surface is only good to about a cell
    seed_confidence: float = 4.0  # for each factor of e in the rate

    # The fine stage. Rates fall in a line from `decay_from`, to nothing at the end.
    first_density: float = 1.0  # at most; an opaque surface passes no gradient to what it hides
    density_rate: float = 0.42
    density_taper: tuple[float, float, float] = (0.4, -4.0, 0.7)  # faint voxels move faster
    feature_rate: float = 0.09
    network_rate: float = 0.012
    rate_factor: float = 1.0  # on those three
    rate_exponent: float = 0.15  # by which they fall with the run's length
    sure_weight: float = 0.15  # a lighter sample only sometimes gives its colour a gradient
    decay_from: float = 0.3
    beta1: float = 0.6
    beta2: float = 0.99
    voxel_beta2: float = 0.94  # in the fine stage, where a gradient changes with its voxel's density
    eps: float = 1e-12
    width: int = 32  # of the network,
    wide_from: float = 8000  # which doubles in a run of this many batches
    samples: int = 30_000  # a batch, at least
    samples_a_voxel: float = 0.07  # a larger grid needs larger batches for its voxels to share them
    first_rays: int = 1024
    ray_cost: int = 2  # in samples
    batch_interval: int = 16  # steps between changes of size
    batch_tolerance: float = 0.05  # a smaller change is not made
    gpu_batch_bytes: int = 2**28  # a GPU's batches grow by the root of its memory over this; not tuned
    most_batch_factor: int = 16
    sample_headroom: float = 1.5  # the room that a GPU sets aside for a batch, over what the first took
    fullest_room: float = 0.9
    step: float = 1.0  # in cells
    render_step: float = 0.5  # of a training step, whose coarseness the rays' random offsets average out
    min_alpha: float = 0.005
    min_transmittance: float = 0.01
    surface_share: float = 0.6  # of the budget; a scene that would fill less gets a finer grid
    gauge_resolution: float = 39  # at which its surface is counted, as a shell's cells grow by the cube
    first_fine_size: float = 0.75  # of the coarse resolution, at least
    half_size_at: float = 0.05  # of the fine stage
    full_size_at: float = 0.16
    later_prunes: tuple[float, ...] = (0.1, 0.35)  # after the full size
    rays_between_events: int = 200_000  # these two hold under a time limit
    events_until: float = 0.85
    faintest_kept: float = 0.2  # of `min_alpha`, when cells are halved
    coarse_min_usage: float = 3e-3
    min_usage: float = 0.0003
    usage_exponent: float = 1.5  # a forward scene's usage is divided by this power of the view count
    count_exponent: float = 0.1
    recounted_views: int = 32
    recount_rays_a_cell: float = 0.7

    # Rays are drawn with a chance of error^draw_exponent, and weighted by that chance^−correction.
    draw_exponent: float = 0.6
    correction: float = 0.3
    least_chance: float = 0.1  # of the mean
    chance_interval: int = 128
    error_memory: float = 3.0  # a block's old error counts as this many rays
    contrast_error: float = 0.03  # its first is this times its squared contrast, plus the next
    plain_error: float = 5e-5
    pool_interval: int = 1024  # steps between turns, where the photos do not all fit
    random_background_until: float = 0.2

    # Weights of the other losses, beside the mean squared error.
    entropy: float = 1e-3
    point_color: float = 1e-2
    coarse_point_color: float = 0.1
    distortion: float = 1e-2
    density_variation: float = 1.75e-4  # with 100 views
    object_density_variation: float = 3e-5  # a bounded scene is seen from all sides, and needs less
    feature_variation: float = 1e-4

    def for_work(self, batches: float, batch_factor: int, pixels: int) -> Self:
        """A longer run fits a finer grid, with smaller steps. Its coarse stage takes few more of them.

        One that passes over its pixels often enough to overfit them drops what only speeds learning up.
        With many more passes its grid grows less, and it smooths colour instead of density.
        """
        length, batches_a_pixel = batches / self.short_run, batch_factor * batches / pixels
        settled = min(
            _log_ramp(batches, *self.settling_batches),
            _log_ramp(batches_a_pixel, *self.settling_batches_a_pixel),
        )
        saturated = settled * _log_ramp(batches_a_pixel, *self.saturating_batches_a_pixel)
        return replace(
            self,
            resolution=self.resolution * (batch_factor * length) ** 0.29,
            cells_a_pixel=self.cells_a_pixel * length ** (0.1 - 0.05 * saturated),
            width=self.width * (2 if batch_factor * batches >= self.wide_from else 1),
            coarse_share=min(self.coarse_share / length**0.7, self.most_coarse_share),
            rate_exponent=self.rate_exponent + 0.25 * settled,
            correction=self.correction + settled * (1 - self.correction),
            entropy=(1 - settled) * self.entropy,
            point_color=(1 - settled) * self.point_color,
            density_variation=(1 - 0.8 * saturated) * self.density_variation,
            object_density_variation=(1 - 0.8 * saturated) * self.object_density_variation,
            feature_variation=(1 + 3 * saturated) * self.feature_variation,
        )

    def rate_at(self, progress: float, batches: float, coarse: bool) -> float:
        """By the `batches` now expected: under a time limit, a large grid takes far fewer than planned."""
        calmer = max(2 * batches / self.short_run, 1) ** self.rate_exponent
        return 1 if coarse else self.rate_factor / calmer * (1 - ramp(progress, self.decay_from, 1))

    def density_variation_for(self, kind: str, views: int) -> float:
        """Few views leave depth ambiguous and need smoothing; with many, it only blurs."""
        base = self.object_density_variation if kind == "bounded" else self.density_variation
        return base * (100 / min(max(views, 10), 300)) ** 0.6


def _log_ramp(value: float, start: float, end: float) -> float:
    return ramp(math.log(value), math.log(start), math.log(end))
