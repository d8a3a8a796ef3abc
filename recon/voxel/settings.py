"""The `voxel` section of a scene file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from recon.section import Section

Corner = tuple[float, float, float]
VoxelRate = Literal["none", "coarse", "visible"]


class VoxelSettings(Section):
    """For `model: voxel`, a sparse grid whose cells are split where the photos show more detail."""

    preset: Literal["none", "dvgo"] = "none"
    """`dvgo` trains with DVGO v2's schedule, for 25,000 steps unless a length is given. It ignores
    `voxel_rate`."""

    resolution: int | None = Field(default=None, ge=8, le=2048)
    """Aims at the detail of a uniform grid with this many cells a side, by growing to 24 × this² cells if
    the photos show enough. By default the grid grows with the run, up to half of the device's memory."""

    max_voxels: int | None = Field(default=None, ge=64, le=2**27)
    """Stops splitting at this many cells, whatever `resolution` is. The log counts the cells' corners as
    voxels, so its figure is about 1.4 times this."""

    kind: Literal["auto", "bounded", "forward", "unbounded"] = "auto"
    """`bounded` is a box around an object. `unbounded` reaches to infinity, and `forward` is the same.
    `auto` is bounded if the photos show a transparent background or a plain backdrop."""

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
    """What sets each voxel's learning-rate multiplier. `coarse` uses DVGO's view counts, in the coarse stage
    only. `visible` uses the voxel's density and the views and pixels that see it, throughout."""

    min_views: int | None = Field(default=None, ge=1)
    """Voxels that fewer views see stay empty. The default is 3 in a bounded scene. An unbounded one has no
    such limit, since few photos cover its edges."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.bounds and not all(low < high for low, high in zip(*self.bounds, strict=True)):
            raise ValueError("bounds must be [[low x, y, z], [high x, y, z]], with each low below its high")
        if self.near and self.far and self.near >= self.far:
            raise ValueError("near must be less than far")
        return self
