"""The tuned constants of voxel training. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    inner_size: float = 0.45  # half the side of an unbounded scene's box, where cameras are 1 from its centre

    # The coarse stage.
    coarse_resolution: int = 48
    coarse_share: float = 0.06  # of a one-minute run
    initial_alpha: float = 1e-4
    alpha_at_points: float = 0.3
    coarse_density_rate: float = 0.4
    coarse_feature_rate: float = 0.2
    coarse_samples: int = 60_000
    coarse_min_alpha: float = 1e-5

    # The fine stage. Rates fall in a line from `decay_from`, to nothing at the end.
    first_density: float = 1.0  # at most; an opaque surface passes no gradient to what it hides
    density_rate: float = 0.6
    feature_rate: float = 0.1
    network_rate: float = 0.012
    sure_weight: float = 0.15  # a lighter sample only sometimes gives its colour a gradient
    decay_from: float = 0.3
    beta1: float = 0.6
    beta2: float = 0.99
    eps: float = 1e-12
    width: int = 32
    samples: int = 30_000  # a batch, at least
    samples_a_voxel: float = 0.07  # a larger grid needs larger batches for its voxels to share them
    gpu_batch_factor: int = 8  # a GPU's batches are this many times larger; not tuned
    step: float = 1.0  # in cells
    min_alpha: float = 0.005
    min_transmittance: float = 0.01
    surface_share: float = 0.6  # of the budget; a scene that would fill less gets a finer grid
    half_size_at: float = 0.05  # of the fine stage
    full_size_at: float = 0.16
    coarse_min_usage: float = 3e-3
    min_usage: float = 0.0003
    usage_exponent: float = 1.5  # a forward scene's usage is divided by this power of the view count
    count_exponent: float = 0.5

    # Rays are drawn with a chance of error^draw_exponent, and weighted by that chance^−correction.
    draw_exponent: float = 0.6
    correction: float = 0.3
    random_background_until: float = 0.2

    # Weights of the other losses, beside the mean squared error.
    entropy: float = 1e-3
    point_color: float = 1e-2
    coarse_point_color: float = 0.1
    distortion: float = 1e-2
    density_variation: float = 1.75e-4  # with 100 views
    object_density_variation: float = 3e-5  # a bounded scene is seen from all sides, and needs less
    feature_variation: float = 1e-4

    def density_variation_for(self, kind: str, views: int) -> float:
        """Few views leave depth ambiguous and need smoothing; with many, it only blurs."""
        base = self.object_density_variation if kind == "bounded" else self.density_variation
        return base * (100 / min(max(views, 10), 300)) ** 0.6


def recipe_for(kind: str, pixels_a_minute: float) -> Recipe:
    """A forward capture's close views hardly fix depth, so a run with time to overfit them goes slowly."""
    if kind != "forward" or pixels_a_minute > 2e6:
        return Recipe()
    return Recipe(
        density_rate=0.25,
        feature_rate=0.05,
        half_size_at=0.15,
        full_size_at=0.4,
        correction=1.0,  # its largest errors are the cameras', and must not weigh more
        entropy=0.0,
        point_color=0.0,
        feature_variation=2e-5,
    )
