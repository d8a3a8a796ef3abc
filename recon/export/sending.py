"""From a field to a file: select, level, convert, and fit to a size."""

import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from recon.data.scene import Similarity
from recon.errors import InputError
from recon.export.distilling import STEPS, distilled
from recon.export.exhibit import Exhibit
from recon.export.extras import import_extra
from recon.export.fusion import MAX_VIEWS, Fusion
from recon.export.packer import QUALITIES, Packer
from recon.export.selection import Selection, bounds_text, selected
from recon.export.surfaces import write_glb, write_ply
from recon.export.turning import turned_camera, turned_gaussians, upright_turn
from recon.field.protocol import Field
from recon.points import PointField
from recon.voxel import VoxelField

SURFACE_WRITERS = {".ply": write_ply, ".glb": write_glb}
SUFFIXES = {"splats": list(QUALITIES), "cloud": list(SURFACE_WRITERS), "mesh": list(SURFACE_WRITERS)}
COARSEST = 16  # a surface's resolution

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    kind: str = "splats"  # a key of `SUFFIXES`
    selection: Selection = field(default_factory=Selection)
    upright: bool = False
    normalised: bool = False
    most_bytes: int | None = None
    resolution: int = 256  # of a cloud or mesh
    steps: int = STEPS  # of fitting splats to voxels


@dataclass(frozen=True)
class Sent:
    content: str
    # If splats were fitted to a size: the selection, its Gaussians, and the file's, turned back.
    fields: tuple[Field, Field, Field] | None = None


def send(exhibit: Exhibit, request: Request, path: Path) -> Sent:
    if request.kind == "mesh":
        import_extra("skimage.measure", "mesh")  # before the work
    return (_send_splats if request.kind == "splats" else _send_surface)(exhibit, request, path)


def _placement(exhibit: Exhibit, request: Request, y_sign: int) -> tuple[np.ndarray, Similarity]:
    """The turn of the normalised frame, and the transform that then leads to the file's coordinates."""
    scale, centre = exhibit.transform.scale, exhibit.transform.centre.tolist()
    if not request.upright:
        if request.normalised:
            log.info("input = exported / %r + %s", scale, centre)
        return np.eye(3), Similarity() if request.normalised else exhibit.transform
    turn = upright_turn(exhibit.up, exhibit.opening_view()[0].position, y_sign)
    back = turn.T / (scale if request.normalised else 1)
    rows = [[float(f"{value:.7g}") for value in row] for row in back]
    log.info("input = %s @ exported + %s", rows, centre)
    return turn, Similarity(scale=1 if request.normalised else scale)


def _send_splats(exhibit: Exhibit, request: Request, path: Path) -> Sent:
    exhibit = selected(exhibit, request.selection, request.upright)
    kept = exhibit.field
    splats = kept if isinstance(kept, PointField) else distilled(exhibit, request.steps)
    # A page shows no coordinates, and needs only its `up`.
    is_page = path.suffix.lower() == ".html"
    turn, transform = (np.eye(3), Similarity()) if is_page else _placement(exhibit, request, y_sign=-1)
    exhibit = replace(exhibit, field=splats, transform=transform)
    if request.upright and not is_page:
        cameras = {name: turned_camera(camera, turn) for name, camera in exhibit.cameras.items()}
        exhibit = replace(
            exhibit, field=_turned(splats, turn), up=turn @ exhibit.up, cameras=cameras, focus=None
        )
    if request.most_bytes is None:
        Packer(exhibit, path).write()
        return Sent(f"{splats.primitives:,} Gaussians")
    drawn = Packer(exhibit, path).write_within(request.most_bytes)
    return Sent(f"{drawn.primitives:,} Gaussians", (kept, splats, _turned(drawn, turn.T)))


def _turned(splats: PointField, turn: np.ndarray) -> PointField:
    return replace(splats, gaussians=turned_gaussians(splats.gaussians, turn))


def _send_surface(exhibit: Exhibit, request: Request, path: Path) -> Sent:
    # A box along the axes bounds the fusion, which cuts more cleanly than a crop of the field.
    box = request.selection.box
    is_plain = box is not None and not request.selection.subject and np.array_equal(box.axes, np.eye(3))
    exhibit = selected(exhibit, replace(request.selection, box=None if is_plain else box), request.upright)
    bounds = box.bounds() if box and is_plain else None
    if exhibit.focus is not None:
        bounds = exhibit.focus[0] + exhibit.focus[1] * np.array([[-1], [1]])
    solid = exhibit.field
    if isinstance(solid, VoxelField):  # a surface takes only its own colours
        solid = replace(solid, fills_gaps=False)
    turn, transform = _placement(exhibit, request, y_sign=1)
    resolution, most = request.resolution, request.most_bytes or math.inf
    write = SURFACE_WRITERS[path.suffix.lower()]
    with TemporaryDirectory() as folder:
        trial = Path(folder, "trial")
        while True:
            fusion = Fusion(solid, exhibit.viewpoints(MAX_VIEWS), resolution, bounds)
            surface = fusion.mesh() if request.kind == "mesh" else fusion.point_cloud()
            if request.upright:
                surface = replace(surface, points=surface.points @ turn.T, normals=surface.normals @ turn.T)
            if request.most_bytes is None:
                break
            write(surface, transform, trial)
            if (size := trial.stat().st_size) <= most:
                break
            if resolution == COARSEST:
                raise InputError(
                    f"--max-mb {most / 1e6:g} is too little: the coarsest has {size / 1e6:.3f} MB."
                )
            resolution = max(int(0.97 * resolution * math.sqrt(most / size)), COARSEST)
    write(surface, transform, path)
    log.info("Fused at --resolution %d within --bounds %s", resolution, bounds_text(fusion.bounds, exhibit))
    return Sent(
        f"{len(surface.points):,} points" if surface.faces is None else f"{len(surface.faces):,} triangles"
    )
