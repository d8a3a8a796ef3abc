"""Keeps a part of a field: its subject, a box, or what enough views support."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from torch import Tensor

from recon.errors import InputError
from recon.export.asset import Asset
from recon.export.importance import USUAL_VIEWS, supporting_views
from recon.export.regions import Box
from recon.export.subject import subject_cutter
from recon.field.protocol import size_text
from recon.subject.pieces import Place

REFIT_VIEWS = 48
FARTHEST = 1e15  # of a coordinate that a user gives
FEWEST_VIEWS = 2.5  # effective ones; see `supporting_views`

E = TypeVar("E", bound=Asset)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    subject: bool = False
    clean: bool = False
    box: Box | None = None
    keep: tuple[Place, ...] = ()  # with `subject`: see `subject_cutter`
    remove: tuple[Place, ...] = ()

    @classmethod
    def of(cls, asset: Asset, subject: bool, clean: bool, bounds: Sequence[float] | None) -> "Selection":
        """From the flags. `bounds` are two corners in the input's coordinates."""
        box = None
        if bounds:
            low, high = asset.transform.to_normalised(np.reshape(bounds, (2, 3)))
            if not (low < high).all():
                raise InputError("--bounds takes the least x, y and z, and then the greatest.")
            box = Box((low + high) / 2, high - low, np.eye(3))
        if (subject or clean) and not asset.cameras:
            flag = "--subject" if subject else "--clean"
            raise InputError(
                f"{flag} needs the cameras, and {asset.title} has none. Name its capture with --scene."
            )
        return cls(subject, clean, box)


def selected(asset: E, selection: Selection) -> E:
    places = None
    if selection.subject:  # before cleaning, which changes the renders that it goes by
        cutter = subject_cutter(asset, selection.keep, selection.remove)
        places = asset.field.positions().cpu()[cutter.subject.kept]
        log.info("The subject lies within --bounds %s", bounds_text(_extent(places, 0), asset))
        asset = replace(asset.levelled(), field=cutter.refitted(asset.sample(REFIT_VIEWS)))
    if selection.clean:
        asset = _cleaned(asset)
    if box := selection.box:
        everywhere = asset.field.positions().cpu()
        places = everywhere if places is None else places
        if not (inside := box.contains(places)).any():
            extent = bounds_text(_extent(places, 5), asset)
            raise InputError(f"The box holds nothing. Most of the scene lies within --bounds {extent}")
        places, asset = places[inside], replace(asset, field=asset.field.only(box.contains(everywhere)))
    if places is None:
        return asset
    centre = _extent(places, 0.5).mean(0)
    radius = max(1.1 * float(np.percentile(np.linalg.norm(places.numpy() - centre, axis=1), 98)), 1e-3)
    return replace(asset, field=asset.field.unfilled(), focus=(centre, radius))


def bounds_text(bounds: np.ndarray, asset: Asset) -> str:
    """As `--bounds` takes them."""
    digits = max(0, 3 + round(np.log10(asset.transform.scale)))
    return " ".join(f"{value:z.{digits}f}" for value in asset.transform.to_input(bounds).ravel())


def _cleaned(asset: E) -> E:
    field, cameras = asset.field, asset.viewpoints(USUAL_VIEWS)
    views = supporting_views(field, cameras)
    kept = views >= min(FEWEST_VIEWS, 1 + len(cameras) / 10)
    if field.interpolates:
        kept |= views == 0  # the inside of a surface, which its density is interpolated from
    if not kept.any():
        raise InputError("--clean would leave nothing, as no two cameras see the same thing. Leave it out.")
    removed = int((~kept).sum())
    log.info("Cleaning removed %s of %s", f"{removed:,}" if removed else "none", size_text(field))
    return replace(asset, field=field.only(kept))


def _extent(points: Tensor, percent: float) -> np.ndarray:
    return np.percentile(points.cpu().numpy(), [percent, 100 - percent], axis=0).astype(np.float64)
