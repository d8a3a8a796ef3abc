"""Gives each shot its mask, and settles what the masks and the photos' own alpha mean."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from recon.data.capture import Capture, Shot, some
from recon.data.distorted import kinship, needs_undistorting
from recon.data.files import MASKS_BESIDE, PHOTO_SUFFIXES, Finder, filled_folder, marks_movers
from recon.data.formats.colmap import with_distorted_cameras
from recon.data.parallel import in_parallel
from recon.data.photos import (
    Header,
    area_average,
    check_shape,
    read_header,
    read_mask,
    read_orientation,
    read_pixels,
    same_shape,
)
from recon.data.scene import Points
from recon.data.settings import SceneSettings
from recon.data.silhouettes import SIDE, Silhouettes
from recon.errors import InputError

log = logging.getLogger(__name__)

NAMES = (
    "{name}.png",
    "{name}",
    *(form + suffix for form in ("{name}", "{stem}") for suffix in PHOTO_SUFFIXES),
    *MASKS_BESIDE,
)
SAMPLED_VIEWS = 24
FEWEST_VIEWS = 6  # whose masks can speak for photos that have none
CUT_OUT_BORDER = 0.1  # the most of a picture's border that an object which is cut out touches
HOLES_BORDER = 0.25  # the most that passers-by touch
TRIM = 0.85  # the share of the picture's short side that a fisheye's circle spans, at least
MINORITY = 0.45  # masks that keep less of the pictures need a reason


def with_masks(
    capture: Capture, headers: dict[Path, Header], settings: SceneSettings, notes: list[str]
) -> list[Shot]:
    shots = _found(capture, settings)
    if any(shot.mask for shot in shots):
        shots = with_distorted_cameras(shots, capture.root)
        _check_sizes(shots, headers, capture.root, notes)
        shots = _with_mask_meaning(shots, capture.points, settings, notes)
    if clear := [shot for shot in shots if headers[shot.photo].has_alpha]:
        asked = settings.mask_meaning if not any(shot.mask for shot in shots) else "auto"
        if _alpha_is_ignored(clear, capture.points, settings.alpha_meaning, asked, notes):
            shots = [replace(shot, alpha_is_ignored=True) for shot in shots]
    elif settings.mask_meaning == "empty" and not any(shot.mask for shot in shots):
        log.warning("scene.mask_meaning has no effect, since no masks were found. Set scene.masks.")
    return shots


def _found(capture: Capture, settings: SceneSettings) -> list[Shot]:
    shots = capture.shots
    if settings.mask_meaning == "unused":
        return [replace(shot, mask=None) for shot in shots]
    folder, listed = settings.masks, any(shot.mask for shot in shots)
    if folder or not listed:
        folder = folder or filled_folder(capture.root, "masks", "mask")
        finder, photos = Finder(), [shot.source for shot in shots]
        masks = finder.companions(folder, photos, NAMES) if folder else list(map(finder.mask_beside, photos))
        shots = [replace(shot, mask=mask) for shot, mask in zip(shots, masks, strict=True)]
    bare = [shot.source for shot in shots if not shot.mask]
    if len(bare) == len(shots) and settings.masks:
        raise InputError(
            f"scene.masks: {folder} holds no mask for any photo. "
            f"The mask of {bare[0].name} would be {bare[0].stem}.png or {bare[0].name}.png."
        )
    if bare and (folder or len(bare) < len(shots)):
        names = some([photo.name for photo in bare])
        log.warning(f"{len(bare)} of {len(shots)} photos have no mask in {folder or capture.source}: {names}")
    return shots


def _check_sizes(shots: list[Shot], headers: dict[Path, Header], root: Path, notes: list[str]) -> None:
    distorted, finder = 0, Finder()
    for shot in shots:
        if not shot.mask:
            continue
        size, photo = read_header(shot.mask).size, headers[shot.photo].size
        if needs_undistorting(size, shot):
            distorted += 1
            continue
        taken = None if shot.distorted or size == photo else finder.file(root / "input", shot.photo.name)
        if taken and kinship(size, read_header(taken).size) and not kinship(size, photo):
            raise InputError(
                f"{shot.mask} fits {taken}, and not the undistorted {shot.photo}. Restore the model in "
                f"{root / 'distorted'}, whose lenses undistort the masks, or mask the undistorted photos."
            )
        turns = shot.original and not same_shape(size, photo) and read_orientation(shot.original) > 4
        check_shape(shot.mask, size[::-1] if turns else size, f"its photo {shot.photo}", photo)
    if distorted:
        notes.append(
            f"{distorted} masks fit the photos as they were taken, and are undistorted as those were"
        )


def _with_mask_meaning(
    shots: list[Shot], points: Points | None, settings: SceneSettings, notes: list[str]
) -> list[Shot]:
    meaning, color, why = settings.mask_meaning, settings.mask_color, ""
    shots = [replace(shot, mask_is_inverted=color == "white") for shot in shots]
    masked = [shot for shot in shots if shot.mask]
    masks = [shot.mask for shot in shots if shot.mask]
    if "auto" in (meaning, color) and not any(map(marks_movers, masks)):
        kept = _sampled(masked, read_mask)
        is_cut_out, is_little = _is_cut_out(kept), kept.area < MINORITY
        is_object = (
            (is_cut_out or is_little)
            and len(masked) >= min(FEWEST_VIEWS, len(shots))
            and kept.hold_one_object()
        )
        if is_cut_out and is_object:
            if meaning == "auto":
                meaning, why = "empty", ", since the cameras agree that the masks cut out one object"
        elif color == "auto" and (doubt := _doubt(kept, points, is_object or meaning == "empty")):
            raise InputError(
                f"The masks in {masks[0].parent} seem to be the wrong way round: {doubt}. If white marks "
                "what to leave out, set scene.mask_color to `white`. If black does, to `black`."
            )
        elif is_cut_out and meaning == "auto":
            why = ", since the masks do not cut out one object"
    notes.append(
        f"Masks: {len(masked)}; {'white' if color == 'white' else 'masked'} pixels are "
        f"{'empty' if meaning == 'empty' else 'ignored'}{why} (scene.mask_meaning)"
    )
    return [replace(shot, mask_is_empty=meaning == "empty") for shot in shots]


def _doubt(kept: Silhouettes, points: Points | None, is_object: bool) -> str:
    """What speaks against taking white for the scene, if anything does."""
    share = kept.share_of_points(points)
    if share is not None and share < 0.2 * kept.area:
        return f"white covers {kept.area:.0%} of the photos, but only {share:.0%} of the scene's points"
    holds_the_points = share is not None and 1 - share < 0.5 * (1 - kept.area)
    if kept.area >= MINORITY or is_object or holds_the_points or (kept.is_fixed and kept.is_central):
        return ""
    return f"white covers only {kept.area:.0%} of the photos, and the cameras do not see one object there"


def _alpha_is_ignored(
    shots: list[Shot], points: Points | None, meaning: str, mask_meaning: str, notes: list[str]
) -> bool:
    why = ""
    if meaning == "auto":
        opaque = _sampled(shots, _read_alpha)
        if opaque.coverage.min() > 0.999 and mask_meaning != "ignore":
            return False
        if _is_cut_out(opaque):  # whatever `mask_meaning` is: the first release stored `ignore` in every run
            meaning, why = "empty", ", since they surround an object"
            if mask_meaning == "ignore":
                log.warning(
                    "scene.mask_meaning has no effect on alpha around an object. scene.alpha_meaning has."
                )
        elif mask_meaning in ("ignore", "empty"):
            meaning = mask_meaning
        elif _hides_the_scene(opaque, points):
            meaning, why = "ignore", ", since the scene goes on behind them"
    told = "ignored" if meaning == "ignore" else "empty"
    notes.append(f"Alpha: transparent pixels are {told}{why} (scene.alpha_meaning)")
    return meaning == "ignore"


def _hides_the_scene(opaque: Silhouettes, points: Points | None) -> bool:
    """True of erased passers-by and of a lens's trim, and not of a sky or of the view through a window."""
    holes, is_trim = ~opaque, _is_trim(opaque)
    if not (holes.coverage > 0.5).any() or (holes.border > HOLES_BORDER and not is_trim):
        return False
    if (share := holes.share_of_points(points)) is not None:
        return share > 0.25 * holes.area
    return not (opaque if holes.border > HOLES_BORDER else holes).hold_one_object()


def _is_cut_out(kept: Silhouettes) -> bool:
    return kept.border <= CUT_OUT_BORDER and not _is_trim(kept)


def _is_trim(kept: Silhouettes) -> bool:
    """Such as a fisheye's circle."""
    return kept.border < 0.5 and kept.span > TRIM and kept.is_fixed


def _read_alpha(shot: Shot) -> np.ndarray:
    pixels = read_pixels(shot.photo)
    return pixels[..., 3] / np.float32(255) if pixels.shape[2] == 4 else np.ones((SIDE, SIDE), np.float32)


def _sampled(shots: list[Shot], read: Callable[[Shot], np.ndarray]) -> Silhouettes:
    count, shots = min(SAMPLED_VIEWS, len(shots)), sorted(shots, key=lambda shot: shot.photo)
    shots = [shots[i * len(shots) // count] for i in range(count)]
    planes = in_parallel(lambda shot: area_average(read(shot), (SIDE, SIDE)), shots)
    cameras = [shot.camera.resized(SIDE, SIDE) for shot in shots]
    return Silhouettes(cameras, np.stack(list(planes)), [shot.observed for shot in shots])
