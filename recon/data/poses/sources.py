"""Describes each of a scene's images to the program that places it: order, lens, position and mask."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from recon.data.camera import Camera
from recon.data.capture import Shot
from recon.data.files import Finder, filled_folder
from recon.data.masks import NAMES
from recon.data.panoramas import Layout, is_two_to_one, refusal
from recon.data.photos import find_panoramas, read_header, read_mask, read_pixels
from recon.data.poses.footage import Footage, fingerprint
from recon.data.poses.tags import Tags, read_tags
from recon.data.poses.video import is_spherical
from recon.data.settings import SceneSettings
from recon.sfm.job import Source


@dataclass(frozen=True)
class Masks:
    files: dict[Path, Path]  # by photo
    is_inverted: bool = False

    def fingerprint(self) -> str:
        named = ((f"{photo.name} {self.is_inverted}", mask) for photo, mask in self.files.items())
        return fingerprint(named)


def find_masks(footage: Footage, settings: SceneSettings) -> Masks:
    """Those that training will use."""
    if footage.is_video or settings.mask_meaning == "unused":
        return Masks({})
    finder, photos = Finder(), footage.files
    folder = settings.masks or filled_folder(settings.path, "masks", "mask")
    masks = finder.companions(folder, photos, NAMES) if folder else list(map(finder.mask_beside, photos))
    found = {photo: mask for photo, mask in zip(photos, masks, strict=True) if mask}
    return Masks(found, settings.mask_color == "white")


def find_layouts(images: Path, names: list[str], footage: Footage, lens: str) -> dict[str, Layout]:
    """Of those images that are 360° pictures. Their tags are in the user's files."""
    originals = footage.originals()
    files = {name: originals.get(name, images / name) for name in names}
    headers = {path: read_header(path) for path in files.values()}
    if lens == "equirectangular" or (footage.is_video and is_spherical(footage.files[0])):
        if odd := [header.size for header in headers.values() if not is_two_to_one(header.size)]:
            raise refusal(f"{footage} has pictures of {odd[0][0]} × {odd[0][1]}")
        headers = {path: replace(header, is_panorama=True) for path, header in headers.items()}
    found = find_panoramas(headers)
    return {name: found[path] for name, path in files.items() if path in found}


def describe(
    images: Path, names: list[str], footage: Footage, masks: Masks, work: Path, layouts: dict[str, Layout]
) -> list[Source]:
    """Photos share a lens if their folder, size, camera and zoom are the same. Masks go into `work`."""
    originals, sources = footage.originals(), []
    lenses: dict[object, int] = {}
    for index, name in enumerate(sorted(names, key=by_number)):
        photo, original = images / name, originals.get(name)
        header, tags = read_header(photo), read_tags(original) if original else Tags()
        lens = lenses.setdefault((photo.parent, header.size, tags.lens, name in layouts), len(lenses))
        kept = read_pixels(photo)[..., 3:] > 127 if header.has_alpha else np.zeros(0)
        picture = Image.fromarray(kept[..., 0]) if kept.size else None
        if original in masks.files:
            camera = Camera(*header.size, 1, 1, 0, 0, np.eye(4))
            mask = masks.files[original]
            shot = Shot(photo, camera, mask=mask, original=original, mask_is_inverted=masks.is_inverted)
            picture = Image.fromarray(read_mask(shot) > 0.5).resize(header.size)
        if picture:
            picture.save(work / f"mask-{index}.png", compress_level=1)
        mask_name = f"mask-{index}.png" if picture else None
        sources.append(Source(name, lens, tags.focal, tags.gps, mask_name, name in layouts))
    return sources


def by_number(name: str) -> list[str]:
    """`frame2` comes before `frame10`."""
    return [part.zfill(30) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name))]
