"""From a field to a file: select, level, convert, and fit to a size."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.backing import backed
from recon.export.baking import Photos, textured
from recon.export.converting import plain_splats
from recon.export.depth_views import surface_points
from recon.export.distilling import STEPS, distilled
from recon.export.footing import Footing
from recon.export.fusion import (
    COARSEST,
    MAX_VIEWS,
    NO_SURFACE,
    RESOLUTION,
    ROOM,
    Fusion,
    NoSurface,
    bounds_of,
)
from recon.export.meshing import Mesh, largest_piece, simplified, simplified_solid
from recon.export.placement import Placement
from recon.export.selection import Selection, selected
from recon.export.splat_writer import QUALITIES, SplatWriter
from recon.export.surfaces import ColoredMesh, write_glb, write_obj, write_ply, write_stl
from recon.export.turning import turned_camera
from recon.extras import import_extra
from recon.field.protocol import Field, size_text
from recon.points import PointField

SURFACE_WRITERS = {".ply": write_ply, ".glb": write_glb, ".obj": write_obj, ".stl": write_stl}
SUFFIXES = {"splats": list(QUALITIES), "cloud": [".ply", ".glb"], "mesh": list(SURFACE_WRITERS)}
TEXTURED = (".glb", ".obj")
TEXTURED_FACES, TEXTURE_SIDE = 100_000, 2048
FEWEST_FACES, SMALLEST_TEXTURE = 100, 16
PROBE_VIEWS, PROBE_SIDE = 16, 400  # of the renders that measure a selection
CRUMBS = 0.001  # of a print's volume

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    kind: str = "splats"  # a key of `SUFFIXES`
    selection: Selection = field(default_factory=Selection)
    upright: bool = False
    normalised: bool = False
    most_bytes: int | None = None
    resolution: int = RESOLUTION  # of a cloud or mesh
    steps: int | None = None  # of fitting splats to voxels, or else of converting antialiased ones
    most_faces: int | None = None  # by default `TEXTURED_FACES` with a texture, and else all
    closed: bool = False
    texture_side: int | None = TEXTURE_SIDE  # the most; None gives the points colours instead
    antialiased: bool | None = None  # whether such splats stay so; by default it follows the format
    height: float | None = None  # in metres, of an upright selection
    crop: np.ndarray | None = None  # (2, 3): a box in the coordinates of an upright file with no height

    def keeps_antialiasing(self, asset: Asset, path: Path) -> bool:
        """A PLY goes to any viewer, so it is converted, if there are cameras to say for which size."""
        if self.antialiased is not None:
            return self.antialiased
        return {".splat": False, ".glb": False, ".ply": not asset.cameras}.get(path.suffix.lower(), True)

    def has_texture(self, path: Path) -> bool:
        return self.kind == "mesh" and self.texture_side is not None and path.suffix.lower() in TEXTURED


@dataclass(frozen=True)
class Exported:
    content: str
    # If splats were fitted to a size: the selection, its Gaussians, and the file's, turned back.
    fields: tuple[Field, Field, Field] | None = None


def write_export(asset: Asset, request: Request, path: Path, photos: Photos | None = None) -> Exported:
    """`photos` are for a texture."""
    if request.upright:
        asset = _levelled(asset)
        placement = Placement.upright(asset, request.normalised, request.kind, path, request.height)
    else:
        placement = Placement.of(asset, request.normalised)
    if request.crop is not None:
        request = replace(request, selection=replace(request.selection, box=placement.box(request.crop)))
    if request.kind == "splats":
        return _write_splats(asset, request, placement, path)
    asset = replace(asset, field=asset.field.unfilled())  # a surface takes only its own colours
    if request.kind == "cloud":
        return _write_cloud(asset, request, placement, path)
    for module in ("skimage.measure", "fast_simplification", "manifold3d", "xatlas"):  # before the work
        import_extra(module, "mesh")
    return _write_mesh(asset, request, placement, path, photos or {})


def _levelled(asset: Asset) -> Asset:
    levelled, guess = asset.levelled(), "the cameras' vertical" if asset.cameras else "the file's vertical"
    if levelled.ground is None:
        log.info("Found no ground or table, so the scene is levelled by %s", guess)
    else:
        tilt = np.degrees(np.arccos(np.clip(levelled.up @ asset.up, -1, 1)))
        offset = f", which is {tilt:.1f}° off {guess}" if round(tilt, 1) else ""
        log.info("Levelled the scene by its ground or table%s", offset)
    return levelled


def _write_splats(asset: Asset, request: Request, placement: Placement, path: Path) -> Exported:
    asset = selected(asset, request.selection)
    kept = asset.field
    if asset.splats:
        original, converting_steps = asset.splats, request.steps
    else:
        original, converting_steps = distilled(asset, steps := request.steps or STEPS), None
        asset = replace(asset, field=original, trained_steps=steps)
    if request.selection.subject:
        if (closed := backed(asset, original, request.selection.box)) is not original:
            log.info("With its unseen sides closed, the subject has %s", size_text(closed))
        asset = replace(asset, field=(original := closed))
    splats = original
    if splats.antialiased and not request.keeps_antialiasing(asset, path):
        log.info("Converting the Gaussians for viewers with no antialiased mode (--antialiased skips this)")
        splats = plain_splats(asset, converting_steps)
    turn, transform = np.eye(3), Similarity()
    asset = replace(asset, field=splats)
    if path.suffix.lower() != ".html":  # a page shows no coordinates, and needs only its `up`
        turn, transform = placement.turn, placement.transform
        if placement.height:
            places = _probed(asset, placement.axes)
            footing, bounds = Footing.of(places[:, 2], asset.ground), np.percentile(places, [1, 99], axis=0)
            bounds[:, 2] = footing.bottom, footing.top
            transform = placement.fitting(bounds)
        placement.log_way_back(transform)
        if request.upright:
            cameras = {name: turned_camera(camera, turn) for name, camera in asset.cameras.items()}
            asset = replace(
                asset, field=_turned(splats, turn), up=turn @ asset.up, cameras=cameras, focus=None
            )
    asset = replace(asset, transform=transform)
    if request.most_bytes is None:
        SplatWriter(asset, path).write()
        return Exported(f"{splats.primitives:,} Gaussians")
    drawn = SplatWriter(asset, path).write_within(request.most_bytes)
    return Exported(f"{drawn.primitives:,} Gaussians", (kept, original, _turned(drawn, turn.T)))


def _turned(splats: PointField, turn: np.ndarray) -> PointField:
    return replace(splats, gaussians=splats.gaussians.transformed(turn).to(splats.gaussians.means.dtype))


def _write_cloud(asset: Asset, request: Request, placement: Placement, path: Path) -> Exported:
    fuse = _fusing(asset, request, placement)

    def cloud(share: float) -> tuple[ColoredMesh, bool]:
        resolution = max(int(request.resolution * math.sqrt(share)), COARSEST)
        return fuse(resolution).point_cloud(), resolution == COARSEST

    return Exported(f"{len(_write_surface(cloud, request, placement, path).points):,} points")


def _write_mesh(whole: Asset, request: Request, placement: Placement, path: Path, photos: Photos) -> Exported:
    side, is_stl = request.texture_side if request.has_texture(path) else None, path.suffix.lower() == ".stl"
    closed = request.closed or is_stl or bool(side and request.selection.subject)
    fusion = _fusing(whole, request, placement, stands := closed and request.upright)(request.resolution)
    footing = Footing.of(fusion.levels, whole.ground) if stands else None
    shape = fusion.shape("all" if closed else "holes" if side else "nothing", footing)
    if is_print := stands and is_stl:
        shape = _in_one_piece(shape)
    most_faces = min(len(shape.faces), request.most_faces or (TEXTURED_FACES if side else len(shape.faces)))

    def mesh(share: float) -> tuple[ColoredMesh, bool]:
        faces = max(int(share * most_faces), FEWEST_FACES)
        simpler = (simplified_solid if closed else simplified)(shape, faces)
        surface = fusion.colored(largest_piece(simpler)[0] if is_print else simpler)  # a neck may have parted
        if side:
            surface = textured(surface, whole, photos, max(int(side * math.sqrt(share)), SMALLEST_TEXTURE))
        return surface, faces == FEWEST_FACES

    surface = _write_surface(mesh, request, placement, path)
    assert surface.faces is not None
    content = f"{len(surface.faces):,} triangles"
    if surface.texture:
        height, width, _ = surface.texture.image.shape
        content += f" and a texture of {width} × {height}"
    return Exported(content)


def _in_one_piece(solid: Mesh) -> Mesh:
    solid, rest = largest_piece(solid)
    if rest > CRUMBS:
        log.warning(
            "A print is one piece, so loose parts with %.1f%% of the volume are left out. "
            "A .ply or .obj with --closed keeps them.",
            100 * rest,
        )
    return solid


def _probed(asset: Asset, axes: np.ndarray) -> np.ndarray:
    """(N, 3): points on its surface, along those axes."""
    if not len(places := surface_points(asset.field, asset.sample(PROBE_VIEWS, PROBE_SIDE))):
        raise NoSurface(NO_SURFACE)
    return places @ axes


def _fusing(
    asset: Asset, request: Request, placement: Placement, stands: bool = False
) -> Callable[[int], Fusion]:
    """What fuses the selection at a resolution."""
    selection, axes, bounds = request.selection, placement.axes, None
    # A box bounds the fusion, which cuts more cleanly than a crop of the field, unless it would tilt a base.
    if (box := selection.box) and not selection.subject and (not stands or np.array_equal(box.axes, axes)):
        selection, axes = replace(selection, box=None), box.axes
        bounds = box.centre @ axes + box.size * np.array([[-0.5], [0.5]])
    asset = selected(asset, selection)
    if asset.focus is not None:
        bounds = bounds_of(_probed(asset, axes), ROOM)

    def fuse(resolution: int) -> Fusion:
        fusion = Fusion(asset.field, asset.viewpoints(MAX_VIEWS), resolution, bounds, asset.distance, axes)
        if np.array_equal(axes, placement.axes):
            log.info(
                "Built the surface at --resolution %d within %s",
                resolution,
                placement.flag_for(fusion.bounds),
            )
        return fusion

    return fuse


def _write_surface(
    make: Callable[[float], tuple[ColoredMesh, bool]], request: Request, placement: Placement, path: Path
) -> ColoredMesh:
    """`make` gives the surface with a share of its detail, and says whether it can have no less."""
    turn, transform = placement.turn, placement.transform
    write, share = SURFACE_WRITERS[path.suffix.lower()], 1.0
    while True:
        surface, is_coarsest = make(share)
        if placement.height:
            transform = placement.fitting(np.percentile(surface.points @ placement.axes, [0, 100], axis=0))
        if request.upright:
            surface = replace(surface, points=surface.points @ turn.T, normals=surface.normals @ turn.T)
        if (most := request.most_bytes) is None:
            break
        with TemporaryDirectory() as folder:
            write(surface, transform, Path(folder, path.name))
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
        if size <= most:
            break
        if is_coarsest:
            raise InputError(f"--max-mb {most / 1e6:g} is too little: the coarsest has {size / 1e6:.3f} MB.")
        share *= 0.94 * most / size
    placement.log_way_back(transform)
    write(surface, transform, path)
    return surface
