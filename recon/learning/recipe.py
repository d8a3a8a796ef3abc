"""The tuned constants that both fields share. They are not settings: a release may change any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SharedRecipe:
    # A run's pace is guessed only for its start.
    guessed_pace: float = 50  # steps a second
    guess_steps: float = 10  # the guess counts as this many

    model_share: float = 0.5  # of the device's memory, for a model of default size
    photo_share: float = 0.25  # of a GPU's


SHARED = SharedRecipe()
