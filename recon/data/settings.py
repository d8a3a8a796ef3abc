"""The `scene:` section of a scene file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from recon.section import Section

Channel = Annotated[float, Field(ge=0, le=1)]
FormatName = Literal[
    "blender",
    "transforms",
    "llff",
    "nsvf",
    "colmap",
    "polycam",
    "record3d",
    "metashape",
    "realityscan",
    "meshroom",
    "opensfm",
    "bundler",
    "photos",
]


class SceneSettings(Section):
    """What to train on."""

    path: Path
    """The capture's folder, its camera file, or a video."""
    format: FormatName | None = None
    """Detected from the folder unless given. `photos` estimates poses even where the folder has some."""
    downscale: Annotated[float, Field(ge=1)] | None = None
    """Divides each photo's width and height, by area average. 1 is full size. Unless given, it is the
    smallest whole number that brings the long side within 1600 pixels."""
    background: Literal["white", "black"] | tuple[Channel, Channel, Channel] = "white"
    """`white`, `black` or `[r, g, b]` from 0 to 1. It shows where the photos have alpha."""
    subject: bool = False
    """Trains only the object that the cameras point at, without what it stands on. It is cut out of every
    photo first, and test views are scored as cut."""
    masks: Path | None = None
    """A folder with `a.png` or `a.jpg.png` for the photo `a.jpg`. Unless given, the masks that the capture
    lists, its `masks` folder, or those beside the photos."""
    mask_meaning: Literal["auto", "ignore", "empty", "unused"] = "auto"
    """`ignore` does not train on masked pixels, and `empty` makes them background. `auto` is `empty` if the
    masks outline one object, and else `ignore`. `unused` reads no masks."""
    mask_color: Literal["auto", "black", "white"] = "auto"
    """Which pixels of a mask are the masked ones. `auto` is `black`, but refuses masks that seem to be the
    other way round."""
    alpha_meaning: Literal["auto", "ignore", "empty"] = "auto"
    """The same choice for a photo's transparent pixels. `auto` is `empty` around an object. Elsewhere it
    follows `mask_meaning` if there are no masks, or is `ignore` if the scene goes on behind those pixels."""
    depth: Path | None = None
    """A folder with `a.png`, `a.npy` or `a.exr` for the photo `a.jpg`. Unless given, the depth maps that the
    capture lists, or its `depth` folder."""
    depth_kind: Literal["metric", "relative", "inverse", "unused"] = "metric"
    """`metric` is distance along the camera's axis. A network's `relative` depth and `inverse` depth are
    known up to a scale and a shift. `unused` reads no depth, and takes none from a COLMAP model's points."""
    depth_unit: Annotated[float, Field(ge=1e-12, le=1e12)] | None = None
    """The length of a stored 1, in the poses' unit. Unless given, 0.001 for integers and 1 for floats."""
    points: Path | None = None
    """A PLY of initial points, or any splat file, in the capture's coordinates. They replace its own."""
    test_every: Annotated[int, Field(ge=0)] | None = None
    """Where the capture has no split, every nth photo by name is a test view, starting with the first.
    0 trains on them all. Unless given, it is 8, or 0 for three photos or fewer."""
    max_train_views: Annotated[int, Field(ge=1)] | None = None
    """Trains on this many views, evenly spread over the list, and on the points that two of them see."""
    cache_mb: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """Memory for decoded photos, in each process. Photos beyond it are read again when they are needed.
    Unless given, a quarter of the machine's or container's memory, divided among the ranks on it."""

    @property
    def background_color(self) -> tuple[float, float, float]:
        if isinstance(self.background, str):
            return (1.0, 1.0, 1.0) if self.background == "white" else (0.0, 0.0, 0.0)
        return self.background
