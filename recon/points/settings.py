"""The `points` section of a scene file."""

from typing import Any, Literal

from pydantic import Field, model_validator

from recon.section import Section


class PointSettings(Section):
    """For `model: points`, which is made of 3D Gaussians."""

    preset: Literal["none", "3dgs"] = "none"
    """`3dgs` trains as the paper does, for 30,000 steps unless a length is given. It ignores `point_rate` and
    `coarse_to_fine`."""

    max_points: int | None = Field(default=None, ge=1, lt=2**31)
    """The most Gaussians. By default it follows the steps, the photos' size and the device's memory."""

    parts: int | None = Field(default=None, ge=1, le=10_000)
    """Trains the scene in this many parts, each with up to `max_points` Gaussians. By default a place with
    750 photos or more has a part for each 375, unless `max_points` or a preset is set."""

    sh_degree: int = Field(default=3, ge=0, le=3)
    """The highest band of spherical harmonics; 0 makes colour the same from every side."""

    ssim_weight: float = Field(default=0.2, ge=0, le=1)
    """The share of 1 − SSIM in the loss; the rest is L1."""

    point_rate: Literal["none", "confidence", "densification"] = "densification"
    """What sets each Gaussian's learning-rate multiplier. `confidence` uses that of its initial point.
    `densification` also uses its distance, its shape and the time since it was cloned or split."""

    start: Literal["auto", "voxel", "random"] = "auto"
    """Where the initial points come from. `auto` takes the scene's own, adds dense matches if photos are
    few, and falls back on `voxel`, which briefly trains a coarse grid."""

    coarse_to_fine: bool = True
    """Whether training starts on shrunken photos."""

    antialiased: bool = True
    """Trains with Mip-Splatting's 2D filter, so that the scene keeps its look as you zoom. Under `3dgs` the
    default is false."""

    @model_validator(mode="before")
    @classmethod
    def _as_published(cls, values: Any) -> Any:
        is_published = isinstance(values, dict) and values.get("preset") == "3dgs"
        return {"antialiased": False} | values if is_published else values
