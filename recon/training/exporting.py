"""What `recon export` and `Run.export` do: check the options, write the files, and say what a size cost."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError

from recon.data import Camera, Scene, SceneSettings, Similarity, load_scene
from recon.data.sampling import spread_views
from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.baking import Photos
from recon.export.files import refuse_folder, refuse_to_overwrite
from recon.export.fusion import COARSEST, FINEST, RESOLUTION
from recon.export.pipeline import (
    FEWEST_FACES,
    SMALLEST_TEXTURE,
    SUFFIXES,
    TEXTURE_SIDE,
    Exported,
    Request,
    write_export,
)
from recon.export.placement import metres
from recon.export.selection import FARTHEST, Selection
from recon.export.streamed_sog import check_streamed_output, streamed_files
from recon.export.surfaces import obj_companions
from recon.section import Section
from recon.training.metrics import psnr, render_against_photo
from recon.training.out_of_memory import advice_on_memory

SCORED_VIEWS = 24
UNCHANGED = 0.03  # the most that a crop may alter a pixel that still counts towards the cost

PhotoLoader = Callable[[], Scene | None]
Coordinate = Annotated[float, Field(ge=-FARTHEST, le=FARTHEST)]

log = logging.getLogger(__name__)


class ExportOptions(Section):
    """The command's flags."""

    kind: Literal["splats", "cloud", "mesh"] | None = None
    resolution: int = Field(default=RESOLUTION, ge=COARSEST, le=FINEST)
    faces: int | None = Field(default=None, ge=FEWEST_FACES, le=10**9)
    closed: bool = False
    texture: bool = True
    texture_size: int = Field(default=TEXTURE_SIDE, ge=SMALLEST_TEXTURE, le=8192)
    subject: bool = False
    clean: bool = False
    bounds: list[Coordinate] | None = Field(default=None, min_length=6, max_length=6)
    crop: list[Coordinate] | None = Field(default=None, min_length=6, max_length=6)
    upright: bool = False
    height: str | None = None
    max_mb: float | None = Field(default=None, ge=0.001, le=10**6)
    steps: int | None = Field(default=None, ge=1, le=10**6)
    antialiased: bool | None = None
    normalised: bool = False
    overwrite: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        if unknown := values.keys() - cls.model_fields.keys():
            raise InputError(
                f"There is no option {min(unknown)}. Choose from: {', '.join(cls.model_fields)}."
            )
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            flag = "--as" if name == "kind" else f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} cannot be {values[name]!r}. {problem['msg']}.") from None

    def kind_for(self, asset: Asset, suffix: str) -> str:
        """By default splats where the field and the format allow, or else a mesh."""
        has_splats = asset.splats is not None and not (self.faces or self.closed)
        is_mesh = suffix in SUFFIXES["mesh"] and not (suffix == ".ply" and has_splats)
        return self.kind or ("mesh" if is_mesh else "splats")

    def request(self, asset: Asset, path: Path) -> Request:
        kind = self.kind_for(asset, suffix := path.suffix.lower())
        if suffix not in SUFFIXES[kind]:
            raise InputError(
                f"{path} must end in {' or '.join(SUFFIXES[kind])} for {kind}. A mesh can be .glb."
            )
        if kind != "mesh" and (self.faces or self.closed):
            flag = "--faces" if self.faces else "--closed"
            raise InputError(f"{flag} is for a mesh, and {path} would hold {kind}.")
        if self.antialiased and asset.splats and not asset.splats.antialiased:
            raise InputError(
                f"The Gaussians of {asset.title} are not antialiased. Leave --antialiased out, "
                "or export a run that was trained with points.antialiased."
            )
        if self.crop and self.bounds:
            raise InputError("--crop and --bounds both give the box to keep. Leave one out.")
        crop = np.reshape(self.crop, (2, 3)) if self.crop else None
        if crop is not None and (crop[0] >= crop[1]).any():
            raise InputError("--crop takes the least x, y and z, and then the greatest.")
        if (height := None if self.height is None else metres(self.height)) and self.normalised:
            raise InputError("--height and --normalised both set the size. Leave one out.")
        subject = self.subject or bool(height and asset.cameras and not (self.bounds or self.crop))
        return Request(
            kind,
            Selection.of(asset, subject, self.clean, self.bounds),
            bool(self.upright or height or self.crop),
            self.normalised,
            None if self.max_mb is None else round(self.max_mb * 1e6),
            self.resolution,
            self.steps,
            self.faces,
            self.closed,
            self.texture_size if self.texture else None,
            self.antialiased,
            height,
            crop,
        )


def export(asset: Asset, path: Path, options: ExportOptions, photos: PhotoLoader) -> tuple[list[Path], str]:
    """Returns the files that it wrote, and what they hold."""
    request = options.request(asset, path)
    is_textured = request.has_texture(path)
    files = [path, *(obj_companions(path) if path.suffix.lower() == ".obj" and is_textured else [])]
    if is_streamed := path.suffix.lower() == ".json":
        check_streamed_output(path, options.max_mb is not None, options.overwrite)
    for file in files:
        refuse_folder(file)
        if not options.overwrite:
            refuse_to_overwrite(file)
    lower = "--resolution or --texture-size" if is_textured else "--resolution"
    cure = "Allow it more" if request.kind == "splats" else f"Lower {lower}"
    with advice_on_memory(f"The export ran out of memory. {cure}, or keep less with --bounds."):
        exported = write_export(asset, request, path, _texture_photos(asset, photos) if is_textured else None)
    if exported.fields:
        _log_cost(asset, exported, if_sound(photos))
    return files + (streamed_files(path) if is_streamed else []), exported.content


def find_photos(
    settings: SceneSettings,
    transform: Similarity,
    downscale: float | None = None,
    trained: dict[str, Camera] | None = None,
) -> Scene | None:
    """The capture with its cameras in that frame, or None if it is not to be found."""
    changes = {"points": None} | ({"downscale": downscale} if downscale else {})
    return (
        load_scene(settings.model_copy(update=changes), transform, trained)
        if settings.path.exists()
        else None
    )


def if_sound(photos: PhotoLoader) -> Scene | None:
    """For work that can do without them."""
    try:
        return photos()
    except InputError as error:
        log.warning("Going on without the photos. %s", error)
        return None


def _texture_photos(asset: Asset, photos: PhotoLoader) -> Photos:
    """Those that the asset's cameras took."""
    scene = if_sound(photos)
    found = {view.name: view.photo for view in scene.train if view.name in asset.cameras} if scene else {}
    if not found:
        log.info("The texture is made from renders, which are less sharp than photos. --scene names those.")
    return found


def _log_cost(asset: Asset, exported: Exported, scene: Scene | None) -> None:
    """Against the photos, on the pixels that cropping and cleaning left as they were."""
    assert exported.fields is not None
    if scene is None:
        return
    rows = []
    try:
        for view in spread_views(scene.test or scene.train, SCORED_VIEWS):
            whole, photo, ignore = render_against_photo(asset.field, view, asset.background)
            kept, before, after = (
                render_against_photo(field, view, asset.background)[0].color for field in exported.fields
            )
            changed = (kept - whole.color).abs().amax(2) > UNCHANGED
            changed = changed if ignore is None else changed | ignore
            if changed.float().mean() < 0.99:
                rows.append((psnr(before, photo, changed), psnr(after, photo, changed)))
    except InputError as error:
        log.warning("The cost cannot be measured. %s", error)
        return
    if rows:
        first, last = map(fmean, zip(*rows, strict=True))
        photos = f"{len(rows)} {'test' if scene.test else 'training'} photos"
        log_change_of_psnr(first, last, photos)


def log_change_of_psnr(before: float, after: float, photos: str) -> None:
    if (cost := round(before, 2) - round(after, 2)) > 0:
        log.info("That cost %.2f dB: PSNR on %s went from %.2f to %.2f.", cost, photos, before, after)
    else:
        log.info("That cost nothing in PSNR, which is %.2f on %s.", after, photos)
