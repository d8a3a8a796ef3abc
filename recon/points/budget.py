"""How many points a run may have."""

from dataclasses import dataclass

from recon.data.sampling import subject_pixels
from recon.field.protocol import Job
from recon.learning.memory import check_fits, model_bytes

BYTES_A_POINT = 2200  # parameters, gradients, optimizer state, tile lists, and the copies that a resize makes


@dataclass(frozen=True)
class BudgetRule:
    """For a run of the usual length, unless `points.max_points` is set."""

    points: float = 280_000
    short_length: float = 1 / 6  # a shorter run cannot place that many, and gains more from faster steps
    short_exponent: float = 0.6
    points_a_pixel: float = 3.0  # of the subject, at most
    pixels_a_point: float = 12  # in all photos together; a longer run raises that limit only this far
    fewest_points: int = 100


class Budget:
    def __init__(self, job: Job, max_points: int | None, rule: BudgetRule) -> None:
        if max_points:
            check_fits(max_points * BYTES_A_POINT, job.device, "points.max_points")
        self.most = max_points or int(model_bytes(job) / BYTES_A_POINT)
        self._is_set, self._rule, self._views = max_points is not None, rule, len(job.scene.train)
        self._subject_pixels = subject_pixels(job.scene.train)

    def for_length(self, length: float) -> int:
        """As many as the run has the steps to fit, the subject has the pixels for, and memory holds."""
        if self._is_set:
            return self.most
        rule = self._rule
        densest = max(rule.points_a_pixel, self._views / rule.pixels_a_point)
        by_pixels = min(rule.points_a_pixel * length**0.3, densest) * self._subject_pixels
        by_steps = rule.points * length**0.55 * min(length / rule.short_length, 1) ** rule.short_exponent
        return int(min(max(min(by_steps, by_pixels), rule.fewest_points), self.most))
