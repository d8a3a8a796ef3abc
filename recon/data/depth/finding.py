"""Gives each shot its depth file, with a unit that has been checked, and the range of depth in it."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from recon.data.capture import Capture, DepthFile, Shot, some
from recon.data.depth.agreement import check_agreement
from recon.data.depth.points import sample, trusted
from recon.data.depth.reading import AGAIN, SUFFIXES, read_depth, read_plane
from recon.data.files import Finder, filled_folder
from recon.data.formats.colmap import DEPTH_NAMES as COLMAP_NAMES
from recon.data.formats.colmap import with_distorted_cameras
from recon.data.normalise import depth_range, fit_transform
from recon.data.parallel import in_parallel
from recon.data.settings import SceneSettings
from recon.data.sphere import Panorama
from recon.errors import InputError

log = logging.getLogger(__name__)

NAMES = (
    *(form + suffix for form in ("{stem}", "{name}", "{stem}_depth") for suffix in SUFFIXES),
    *COLMAP_NAMES,
)
MILLIMETRE = 1e-3


def with_depth(shots: list[Shot], capture: Capture, settings: SceneSettings, notes: list[str]) -> list[Shot]:
    """Depth that is of no use is an error if the settings ask for it, and is otherwise left out."""
    without = [replace(shot, depth=None) for shot in shots]
    if settings.depth_kind == "unused":
        return without
    try:
        return _with_checked_depth(shots, capture, settings, notes)
    except InputError as error:
        if settings.depth or settings.depth_unit or settings.depth_kind != "metric":
            raise
        log.warning(f"Going on without depth maps. {error}")
        return without


def _with_checked_depth(
    shots: list[Shot], capture: Capture, settings: SceneSettings, notes: list[str]
) -> list[Shot]:
    files, kind = _find(shots, capture, settings), settings.depth_kind
    assert kind != "unused"
    found = [(shot, file) for shot, file in zip(shots, files, strict=True) if file]
    if not found:
        if settings.depth_unit or kind != "metric":
            log.warning("scene.depth_kind and scene.depth_unit have no effect without maps. Set scene.depth.")
        return shots
    if any(isinstance(shot.camera, Panorama) for shot, _ in found):
        raise InputError("The depth maps of panoramas are not read. Set scene.depth_kind to `unused`.")
    originals = with_distorted_cameras([shot for shot, _ in found], capture.root)
    found = [(shot, file) for shot, (_, file) in zip(originals, found, strict=True)]
    bare = [shot.photo.name for shot, file in zip(shots, files, strict=True) if not (file or shot.is_test)]
    if bare and not all(shot.is_test for shot, _ in found):
        log.warning(f"{len(bare)} training photos have no depth map: {some(bare)}")

    unit = settings.depth_unit or (_usual_unit(found, shots) if kind == "metric" else None)
    finder = Finder()
    mapped = [
        replace(shot, depth=DepthFile(file.path, unit, _confidence(file, finder), kind))
        for shot, file in found
    ]
    ranged = in_parallel(_measured, mapped)
    mapped = list(tqdm(ranged, "Checking depth", len(mapped), leave=False, disable=None, delay=1))
    folder, filled = found[0][1].path.parent, [shot for shot in mapped if shot.depth]
    if not filled:
        raise InputError(f"The depth maps in {folder} hold only zeros, NaN or infinity. {AGAIN}")
    if blank := [shot.photo.name for shot in mapped if not shot.depth]:
        log.warning(f"The depth maps of {len(blank)} photos hold no depth, and are left out: {some(blank)}")
    if kind == "metric":
        check_agreement(filled, capture.points, is_vouched_for=bool(settings.depth_unit))
    told = f", where 1 stands for {unit:g} of the poses' unit (scene.depth_unit)" if kind == "metric" else ""
    notes.append(f"Depth: {len(filled)} {kind} maps in {folder}{told}")
    in_order = iter(mapped)
    return [next(in_order) if file else shot for shot, file in zip(shots, files, strict=True)]


def _find(shots: list[Shot], capture: Capture, settings: SceneSettings) -> list[DepthFile | None]:
    listed = [shot.depth for shot in shots]
    folder = settings.depth or (None if any(listed) else filled_folder(capture.root, "depth", "depths"))
    if not folder:
        return listed
    paths = Finder().companions(folder, [shot.source for shot in shots], NAMES)
    if not any(paths):
        photo = shots[0].source
        raise InputError(
            f"{folder} holds no depth map for any of these photos, so it may be for other photos. The map of "
            f"{photo.name} would be {photo.stem}.png, .npy or .exr. Rename the maps, or correct scene.depth."
        )
    return [DepthFile(path) if path else None for path in paths]


def _confidence(file: DepthFile, finder: Finder) -> Path | None:
    """That of `depth/a.png` is `confidence/a.png`."""
    folder = file.path.parent.parent / "confidence"
    return file.confidence or finder.first(folder, (file.path.stem + suffix for suffix in SUFFIXES))


def _usual_unit(found: list[tuple[Shot, DepthFile]], shots: list[Shot]) -> float:
    """The format's own, or else millimetres for integers. Floats hold metres, or nerfstudio's millimetres."""
    shot, file = found[0]
    if file.unit:
        return file.unit
    stored = read_plane(file.path, shot).dtype
    if stored.itemsize == 1:
        raise InputError(
            f"{file.path} has 8 bits, too few for metric depth. Export 16-bit PNG, .npy or EXR or, if a "
            "network made it, set scene.depth_kind to `inverse` (near is bright) or `relative`."
        )
    if stored.kind != "f":
        return MILLIMETRE
    measured = (_measured(replace(shot, depth=file, depth_range=None)) for shot, file in found)
    bounds = next((shot.depth_range for shot in measured if shot.depth_range), None)
    scale = fit_transform([other.camera for other in shots], []).scale
    return MILLIMETRE if bounds and math.sqrt(math.prod(bounds)) * scale > 100 else 1.0


def _measured(shot: Shot) -> Shot:
    assert shot.depth
    depth = read_depth(shot)
    if not depth.values.any():
        return replace(shot, depth=None)
    bounds = (
        depth_range(sample(trusted(depth), shot.camera, 4096)[1].numpy()) if depth.kind == "metric" else None
    )
    return replace(
        shot, depth=replace(shot.depth, nbytes=depth.nbytes), depth_range=bounds or shot.depth_range
    )
