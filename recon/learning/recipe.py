"""The tuned constants that both fields share. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SharedRecipe:
    # A run's pace is guessed only for its start.
    guessed_pace: float = 50  # steps a second
    guess_steps: float = 10  # the guess counts as this many

    model_share: float = 0.5  # of the device's memory, for a model of default size
    photo_share: float = 0.25  # of a GPU's

    # Photos have a backdrop if this share of their borders is clear, or this near the background's colour.
    clear_border: float = 0.6
    clear_alpha: float = 0.05
    plain_tolerance: float = 0.02
    # Or if this share is this near a smooth function of direction.
    sky_border: float = 0.8
    sky_tolerance: float = 0.03
    sky_stiffness: float = 1e-4


SHARED = SharedRecipe()
