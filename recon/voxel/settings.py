"""The `voxel` section of a scene file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from recon.section import Section

Corner = tuple[float, float, float]
VoxelRate = Literal["none", "coarse", "visible"]


class VoxelSettings(Section):
    preset: Literal["none", "dvgo"] = "none"
    """`dvgo` trains with DVGO v2's schedule, for 25,000 steps unless a length is given. It ignores
    `voxel_rate`."""

    resolution: int | None = Field(default=None, ge=8, le=2048)
    """Grows the grid to 24 × this² cells, which a uniform one of this side has on its surfaces, unless the
    photos resolve fewer. By default the grid grows with the run, up to half of the device's memory."""

    max_voxels: int | None = Field(default=None, ge=64, le=2**27)
    """No brick is split beyond this many cells. By default it follows `resolution`."""

    kind: Literal["auto", "bounded", "forward", "unbounded"] = "auto"
    """Whether the grid is a box around an object, or reaches to infinity, as it does for `forward` too.
    `auto` is bounded if the photos show a transparent or plain background."""

    bounds: tuple[Corner, Corner] | None = None
    """The low and high corner, in the input's coordinates, of all of a bounded scene or the detailed
    part of an unbounded one."""

    near: float | None = Field(default=None, gt=0)
    """The least depth of anything seen, in the input's units. Found automatically by default."""

    far: float | None = Field(default=None, gt=0)
    """The greatest depth, in the input's units. By default rays run to the edge of the grid."""

    shading: Literal["samples", "rays", "harmonics"] = "rays"
    """View-dependent colour: a small network at every sample, that network once a ray, or spherical
    harmonics."""

    voxel_rate: VoxelRate = "visible"
    """Where per-voxel rates come from: nowhere, DVGO's view counts in the coarse stage, or counts of
    the views and pixels that really see a voxel, in all stages, with the voxel's own density."""

    min_views: int | None = Field(default=None, ge=1)
    """Voxels that fewer views see are frozen empty. The default is 3 in bounded scenes. Others freeze none,
    since few photos cover their edges."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.bounds and not all(low < high for low, high in zip(*self.bounds, strict=True)):
            raise ValueError("bounds must be [[low x, y, z], [high x, y, z]], with each low below its high")
        if self.near and self.far and self.near >= self.far:
            raise ValueError("near must be less than far")
        return self
