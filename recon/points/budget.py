"""How many points a run may have."""

from recon.data.sampling import subject_pixels
from recon.field.protocol import Job
from recon.learning.memory import check_fits, model_bytes
from recon.points.recipe import Recipe

BYTES_A_POINT = 1800  # parameters, gradients, moments, tile lists, and the copies that a resize makes


class Budget:
    def __init__(self, job: Job, max_points: int | None) -> None:
        if max_points:
            check_fits(max_points * BYTES_A_POINT, job.device, "points.max_points")
        self.most = max_points or int(model_bytes(job) / BYTES_A_POINT)
        self._is_set = max_points is not None
        self._subject_pixels = subject_pixels(job.scene.train)

    def under(self, recipe: Recipe) -> int:
        """As many as the run has the steps to fit, the subject has the pixels for, and memory holds."""
        if self._is_set:
            return self.most
        wanted = min(recipe.budget, recipe.points_a_pixel * self._subject_pixels)
        return min(int(max(wanted, recipe.fewest_points)), self.most)
