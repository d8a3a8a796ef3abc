"""How long a run is, where its settings leave that to recon. Schedules need to know before the first step."""

import logging

from recon.data.sampling import subject_pixels
from recon.data.scene import View
from recon.partition.count import extent
from recon.training.in_parts import planned_parts
from recon.training.settings import Length, Model, Settings

PRESET_STEPS = {"3dgs": 30_000, "dvgo": 25_000}
FACTORS: dict[Length, float] = {"quick": 0.35, "normal": 1, "thorough": 3}  # of steps and of minutes
NORMAL_MINUTES = 10  # for an ordinary capture
BASE_STEPS = 3500
STEPS_A_VIEW: dict[Model, int] = {"points": 40, "voxel": 80}
USUAL_PIXELS, PIXEL_EXPONENT = 1e6, 0.1
FEWEST_STEPS = 1000
IN_PARTS = 1.35  # times the steps, for the coarse model and the photos that parts share

log = logging.getLogger(__name__)


def with_length(settings: Settings, views: list[View]) -> Settings:
    """With `train.steps`, `train.max_minutes` or both."""
    train = settings.train
    if train.length is None and not (train.steps or train.max_minutes):
        steps = PRESET_STEPS.get(getattr(settings, settings.model).preset)
        train = train.model_copy(update={"steps": steps} if steps else {"length": "normal"})
    if train.length is not None and not (train.steps and train.max_minutes):
        whole = planned_steps(settings.model, train.length, len(views), subject_pixels(views))
        steps = train.steps or (round(IN_PARTS * whole) if planned_parts(settings, views) > 1 else whole)
        minutes = train.max_minutes or round(FACTORS[train.length] * NORMAL_MINUTES * extent(views), 1)
        train = train.model_copy(update={"steps": steps, "max_minutes": float(minutes)})
        log.info(
            f"A {train.length} run on {len(views):,} photos takes {steps:,} steps, or {minutes:g} minutes if "
            f"that is sooner (train.length: {', '.join(FACTORS)})"
        )
    return settings.model_copy(update={"train": train})


def planned_steps(model: Model, length: Length, views: int, pixels: float) -> int:
    """Where more steps stop paying follows the number of photos, and their size only a little."""
    normal = (BASE_STEPS + STEPS_A_VIEW[model] * views) * (pixels / USUAL_PIXELS) ** PIXEL_EXPONENT
    return max(100 * round(FACTORS[length] * normal / 100), FEWEST_STEPS)
