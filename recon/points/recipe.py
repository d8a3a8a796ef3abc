"""The tuned constants of point training. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    # Learning rates at the start, and the share of each that is left at the end.
    mean_rate: float = 0.0004
    mean_final: float = 0.01
    scale_rate: float = 0.04
    rotation_rate: float = 0.025
    opacity_rate: float = 0.1
    color_rate: float = 0.02
    harmonics_rate: float = 0.003
    other_final: float = 0.2
    decay_from: float = 0.3
    beta1: float = 0.6
    beta2: float = 0.995
    harmonics_interval: int = 8  # steps between updates of the higher bands
    harmonics_from: float = 0.03
    random_background_until: float = 0.5
    size_power: float = 0.7
    min_transmittance: float = 0.005

    # Resolution: from about this many pixels a side to full size at this progress.
    first_side: float = 110
    full_size_at: float = 0.85
    sharp_from: float = 0.25

    # Densification.
    interval: int = 100
    grow_until: float = 0.7
    refine_until: float = 0.85
    growth_power: float = 1.0
    most_growth: float = 0.4
    first_share: float = 0.5  # of the budget
    size_exponent: float = 0.3
    views_exponent: float = 1.0
    min_opacity: float = 0.01
    min_contribution: float = 0.02  # of the median point's
    clone_below: float = 2.0  # reach, in pixels
    split_offset: float = 0.8
    split_length: float = 0.55
    split_width: float = 0.9
    split_opacity: float = 0.75
    inherited_error: float = 0.3
    prune_views_exponent: float = 0.75
    thinning: float = 1.5
    initial_opacity: float = 0.2
    initial_size: float = 0.5

    # The per-point multiplier.
    doubt: float = 3.0
    boost: float = 1.3
    most_multiplier: float = 6.0
    settle_views: float = 20.0
    exposure_exponent: float = 0.5
    rated: str = "all"
