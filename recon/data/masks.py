"""Gives each shot its mask, and settles what the masks mean."""

import logging
import math
from dataclasses import replace

import numpy as np

from recon.data.capture import Capture, Shot, some
from recon.data.files import MASKS_BESIDE, PHOTO_SUFFIXES, Finder, filled_folder, marks_movers
from recon.data.photos import area_average, read_mask
from recon.data.settings import SceneSettings
from recon.errors import InputError

log = logging.getLogger(__name__)

NAMES = (
    "{name}.png",
    "{name}",
    *(form + suffix for form in ("{name}", "{stem}") for suffix in PHOTO_SUFFIXES),
    *MASKS_BESIDE,
)
SAMPLED_MASKS = 7
BLACK_BORDER = 0.9  # the share of its border that a mask which cuts an object out leaves black
TRIM = 0.85  # the share of the picture's short side that a fisheye's circle spans, at least


def with_masks(capture: Capture, settings: SceneSettings, notes: list[str]) -> tuple[list[Shot], bool]:
    """The shots, and whether their masked pixels are empty rather than ignored."""
    shots, meaning = capture.shots, settings.mask_meaning
    if meaning == "unused":
        return [replace(shot, mask=None) for shot in shots], False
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
    if len(bare) == len(shots):
        if meaning == "empty":
            log.warning("scene.mask_meaning has no effect, since no masks were found. Set scene.masks.")
        return shots, False
    cut_out = meaning == "auto" and _cut_an_object_out([shot for shot in shots if shot.mask])
    empty = cut_out or meaning == "empty"
    notes.append(
        f"Masks: {len(shots) - len(bare)}; masked pixels are {'empty' if empty else 'ignored'}"
        f"{', since the masks are black all around the border' if cut_out else ''} (scene.mask_meaning)"
    )
    return shots, empty


def _cut_an_object_out(shots: list[Shot]) -> bool:
    """Black all around, but not one fixed trim of every picture, such as a fisheye's circle."""
    paths = [shot.mask for shot in shots[:: math.ceil(len(shots) / SAMPLED_MASKS)] if shot.mask]
    if any(map(marks_movers, paths)):
        return False
    borders, spans, thumbnails = [], [], set()
    for kept in (read_mask(path) >= 0.5 for path in paths):
        borders.append(1 - np.concatenate([kept[0], kept[-1], kept[:, 0], kept[:, -1]]).mean())
        spans.append(min(kept.any(0).sum(), kept.any(1).sum()) / min(kept.shape))
        thumbnails.add((area_average(kept, (32, 32)) > 0.5).tobytes())
    is_trim = len(thumbnails) == 1 and min(spans) > TRIM
    return bool(np.median(borders) >= BLACK_BORDER) and not is_trim
