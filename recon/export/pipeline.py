"""From a field to a file: select, level, convert, and fit to a size."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from recon.data.place import placed_like
from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.baking import Photos, textured
from recon.export.converting import plain_splats
from recon.export.distilling import STEPS, distilled
from recon.export.fusion import COARSEST, MAX_VIEWS, RESOLUTION, Fusion
from recon.export.meshing import simplified, simplified_solid
from recon.export.selection import Selection, bounds_text, selected
from recon.export.splat_writer import QUALITIES, SplatWriter
from recon.export.surfaces import ColoredMesh, write_glb, write_obj, write_ply, write_stl
from recon.export.turning import turned_camera, upright_turn
from recon.extras import import_extra
from recon.field.protocol import Field
from recon.points import PointField

SURFACE_WRITERS = {".ply": write_ply, ".glb": write_glb, ".obj": write_obj, ".stl": write_stl}
SUFFIXES = {"splats": list(QUALITIES), "cloud": [".ply", ".glb"], "mesh": list(SURFACE_WRITERS)}
TEXTURED = (".glb", ".obj")
TEXTURED_FACES, TEXTURE_SIDE = 100_000, 2048
FEWEST_FACES, SMALLEST_TEXTURE = 100, 16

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
    if request.kind == "splats":
        return _write_splats(asset, request, path)
    asset = replace(asset, field=asset.field.unfilled())  # a surface takes only its own colours
    if request.kind == "cloud":
        return _write_cloud(asset, request, path)
    for module in ("skimage.measure", "fast_simplification", "manifold3d", "xatlas"):  # before the work
        import_extra(module, "mesh")
    return _write_mesh(asset, request, path, photos or {})


def _levelled(asset: Asset) -> Asset:
    levelled, guess = asset.levelled(), "the cameras' vertical" if asset.cameras else "the file's vertical"
    if levelled.ground is None:
        log.info("Found no ground or table, and went by %s", guess)
    else:
        tilt = np.degrees(np.arccos(np.clip(levelled.up @ asset.up, -1, 1)))
        log.info("Levelled the ground or table, %.1f° from %s", tilt, guess)
    return levelled


def _placement(asset: Asset, request: Request, y_sign: int) -> tuple[np.ndarray, Similarity]:
    """The turn of the normalised frame, and the transform that then leads to the file's coordinates."""
    scale, centre = asset.transform.scale, asset.transform.centre.tolist()
    if not request.upright:
        if request.normalised:
            log.info("input = exported / %r + %s", scale, centre)
        return np.eye(3), Similarity() if request.normalised else asset.transform
    turn = upright_turn(asset.up, asset.opening_view()[0].position, y_sign)
    back = turn.T / (scale if request.normalised else 1)
    rows = [[float(f"{value:.7g}") for value in row] for row in back]
    log.info("input = %s @ exported + %s", rows, centre)
    return turn, Similarity() if request.normalised else placed_like(
        Similarity(scale=scale), turn, asset.transform
    )


def _write_splats(asset: Asset, request: Request, path: Path) -> Exported:
    asset = selected(asset, request.selection)
    kept = asset.field
    if asset.splats:
        original, converting_steps = asset.splats, request.steps
    else:
        original, converting_steps = distilled(asset, steps := request.steps or STEPS), None
        asset = replace(asset, field=original, trained_steps=steps)
    splats = original
    if splats.antialiased and not request.keeps_antialiasing(asset, path):
        log.info("Converting the splats for viewers with no antialiased mode. --antialiased leaves them.")
        splats = plain_splats(asset, converting_steps)
    # A page shows no coordinates, and needs only its `up`.
    is_page = path.suffix.lower() == ".html"
    turn, transform = (np.eye(3), Similarity()) if is_page else _placement(asset, request, y_sign=-1)
    asset = replace(asset, field=splats, transform=transform)
    if request.upright and not is_page:
        cameras = {name: turned_camera(camera, turn) for name, camera in asset.cameras.items()}
        asset = replace(asset, field=_turned(splats, turn), up=turn @ asset.up, cameras=cameras, focus=None)
    if request.most_bytes is None:
        SplatWriter(asset, path).write()
        return Exported(f"{splats.primitives:,} Gaussians")
    drawn = SplatWriter(asset, path).write_within(request.most_bytes)
    return Exported(f"{drawn.primitives:,} Gaussians", (kept, original, _turned(drawn, turn.T)))


def _turned(splats: PointField, turn: np.ndarray) -> PointField:
    return replace(splats, gaussians=splats.gaussians.transformed(turn).to(splats.gaussians.means.dtype))


def _write_cloud(asset: Asset, request: Request, path: Path) -> Exported:
    asset, fuse = _fusing(asset, request)

    def cloud(share: float) -> tuple[ColoredMesh, bool]:
        resolution = max(int(request.resolution * math.sqrt(share)), COARSEST)
        return fuse(resolution).point_cloud(), resolution == COARSEST

    return Exported(f"{len(_write_surface(cloud, asset, request, path).points):,} points")


def _write_mesh(whole: Asset, request: Request, path: Path, photos: Photos) -> Exported:
    asset, fuse = _fusing(whole, request)
    fusion, side = fuse(request.resolution), request.texture_side if request.has_texture(path) else None
    closed = request.closed or path.suffix.lower() == ".stl"
    shape = fusion.shape("all" if closed else "holes" if side else "nothing")
    most_faces = min(len(shape.faces), request.most_faces or (TEXTURED_FACES if side else len(shape.faces)))

    def mesh(share: float) -> tuple[ColoredMesh, bool]:
        faces = max(int(share * most_faces), FEWEST_FACES)
        surface = fusion.colored((simplified_solid if closed else simplified)(shape, faces))
        if side:
            surface = textured(surface, whole, photos, max(int(side * math.sqrt(share)), SMALLEST_TEXTURE))
        return surface, faces == FEWEST_FACES

    surface = _write_surface(mesh, asset, request, path)
    assert surface.faces is not None
    content = f"{len(surface.faces):,} triangles"
    if surface.texture:
        height, width, _ = surface.texture.image.shape
        content += f" and a texture of {width} × {height}"
    return Exported(content)


def _fusing(asset: Asset, request: Request) -> tuple[Asset, Callable[[int], Fusion]]:
    """The selection, and what fuses it at a resolution."""
    # A box along the axes bounds the fusion, which cuts more cleanly than a crop of the field.
    box = request.selection.box
    is_plain = box is not None and not request.selection.subject and np.array_equal(box.axes, np.eye(3))
    asset = selected(asset, replace(request.selection, box=None if is_plain else box))
    bounds = box.bounds() if box and is_plain else None
    if asset.focus is not None:
        bounds = asset.focus[0] + asset.focus[1] * np.array([[-1], [1]])

    def fuse(resolution: int) -> Fusion:
        fusion = Fusion(asset.field, asset.viewpoints(MAX_VIEWS), resolution, bounds, asset.distance)
        log.info("Fused at --resolution %d within --bounds %s", resolution, bounds_text(fusion.bounds, asset))
        return fusion

    return asset, fuse


def _write_surface(
    make: Callable[[float], tuple[ColoredMesh, bool]], asset: Asset, request: Request, path: Path
) -> ColoredMesh:
    """`make` gives the surface with a share of its detail, and says whether it can have no less."""
    turn, transform = _placement(asset, request, y_sign=1)
    write, share = SURFACE_WRITERS[path.suffix.lower()], 1.0
    while True:
        surface, is_coarsest = make(share)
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
    write(surface, transform, path)
    return surface
