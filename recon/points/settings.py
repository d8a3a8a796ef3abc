"""The `points` section of a scene file."""

from typing import Any, Literal

from pydantic import Field, model_validator

from recon.section import Section


class PointSettings(Section):
    preset: Literal["none", "3dgs"] = "none"
    """`3dgs` trains as the paper does, for 30,000 steps unless a length is given. It ignores `point_rate` and
    `coarse_to_fine`."""

    max_points: int | None = Field(default=None, ge=1, lt=2**31)
    """The point budget. By default it follows the run's steps, the photos' pixels and the device's memory."""

    parts: int | None = Field(default=None, ge=1, le=10_000)
    """Splits the scene by space, and trains one part at a time; 1 trains it whole. By default a place with
    750 photos or more has a part for each 375, unless `max_points` or a preset is set. With this setting,
    `max_points` is the budget of each part."""

    sh_degree: int = Field(default=3, ge=0, le=3)
    """The highest band of spherical harmonics; 0 makes colour the same from every side."""

    ssim_weight: float = Field(default=0.2, ge=0, le=1)
    """The share of 1 − SSIM in the loss; the rest is L1."""

    point_rate: Literal["none", "confidence", "densification"] = "densification"
    """What sets each point's learning-rate multiplier: nothing, its initial confidence, or its age, which
    confidence starts and densification resets, with its distance and shape."""

    start: Literal["auto", "voxel", "random"] = "auto"
    """The first points. `auto` takes the scene's own and those that match between few photos, and where
    there are none, those of a short coarse voxel stage."""

    coarse_to_fine: bool = True
    """Whether training starts on shrunken photos."""

    antialiased: bool = True
    """Whether a splat fades as the screen's blur widens it, as in Mip-Splatting, so that the scene keeps its
    look at any zoom. Under `3dgs` the default is false."""

    @model_validator(mode="before")
    @classmethod
    def _as_published(cls, values: Any) -> Any:
        is_published = isinstance(values, dict) and values.get("preset") == "3dgs"
        return {"antialiased": False} | values if is_published else values
