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
    """Cells along a side of the final grid, were it a cube. By default it follows the run's steps, the
    photos' size, how much surface the scene has and the device's memory."""

    max_voxels: int | None = Field(default=None, ge=64, le=2**27)
    """The most cells to keep. By default it follows `resolution`."""

    kind: Literal["auto", "bounded", "forward", "unbounded"] = "auto"
    """An object on a plain background, a forward-facing capture, or a scene that reaches far on all sides."""

    bounds: tuple[Corner, Corner] | None = None
    """The low and high corner, in the input's coordinates, of all of a bounded scene or the detailed
    part of an unbounded one."""

    near: float | None = Field(default=None, gt=0)
    """The least depth of anything seen, in the input's units. Found automatically by default."""

    far: float | None = Field(default=None, gt=0)
    """The greatest depth, in the input's units. By default rays run to the edge of the grid."""

    shading: Literal["samples", "rays", "harmonics"] = "samples"
    """View-dependent colour: a small network at every sample, that network once a ray, or spherical
    harmonics."""

    voxel_rate: VoxelRate = "visible"
    """Where per-voxel rates come from: nowhere, DVGO's view counts in the coarse stage, or counts that
    respect occlusion in all stages, with the voxel's own density."""

    min_views: int | None = Field(default=None, ge=1)
    """Voxels that fewer views see are frozen empty. The default is 3 in bounded scenes and 1 in others,
    whose edges few photos cover."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.bounds and not all(low < high for low, high in zip(*self.bounds, strict=True)):
            raise ValueError("bounds must be [[low x, y, z], [high x, y, z]], with each low below its high")
        if self.bounds and self.kind == "forward":
            raise ValueError("a forward scene takes near and far, not bounds")
        if self.near and self.far and self.near >= self.far:
            raise ValueError("near must be less than far")
        return self
