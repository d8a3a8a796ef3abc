"""The tuned constants of point training. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    # Learning rates at the start, and the share of each that is left at the end.
    mean_rate: float = 3e-4
    mean_final: float = 0.01
    scale_rate: float = 1e-2
    rotation_rate: float = 3e-3
    opacity_rate: float = 4e-2
    color_rate: float = 1e-2
    harmonics_rate: float = 2e-3
    other_final: float = 0.15
    decay_from: float = 0.3
    beta1: float = 0.9
    beta2: float = 0.995
    harmonics_interval: int = 8  # steps between updates of the higher bands
    harmonics_from: float = 0.1
    random_background_until: float = 1.0
    min_transmittance: float = 1e-3

    # Resolution: from about this many pixels a side to full size at this progress.
    first_side: float = 160
    full_size_at: float = 0.7
    shrunken_blur: float = 0.5

    # Densification.
    interval: int = 100
    grow_until: float = 0.7
    refine_until: float = 0.85
    growth_power: float = 1.0
    most_growth: float = 0.4
    first_share: float = 0.4  # of the budget
    size_exponent: float = 1.0
    views_exponent: float = 0.5
    min_opacity: float = 0.01
    turnover: float = 0.02  # the share of points that moves from where it adds least to where the error is
    clone_below: float = 2.0  # reach, in pixels
    split_offset: float = 0.8
    split_length: float = 0.55
    split_width: float = 0.9
    split_opacity: float = 0.75
    fade: float = 0.0
    initial_opacity: float = 0.2
    initial_size: float = 1.0

    # The per-point multiplier.
    doubt: float = 4.0
    boost: float = 2.0
    most_multiplier: float = 10.0
    settle_views: float = 100.0
    rate_size_exponent: float = 0.0
    rated: str = "means"
