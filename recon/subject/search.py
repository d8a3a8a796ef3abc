"""From a field and pictures of it to the subject's silhouettes, and to the primitives within them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Protocol

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from recon.data.camera import Camera
from recon.errors import InputError
from recon.field.protocol import Field
from recon.subject.hull import SLACK, Hull, framed_shares
from recon.subject.picture import Picture, border_of, surface_of
from recon.subject.pieces import MIDDLE, Pieces, Place
from recon.subject.sam import Sam

VIEWS, MODEL_VIEWS = 24, 12
FEWEST_PICTURES = 0.4  # if nothing is in this share of all pictures, the cameras had no one subject
IN_VIEW, WELL_FRAMED = 0.5, 0.8  # as shares of the pictures that the best-framed surface is in
OUTER_SHARE, SUNKEN_SHARE = 0.25, 0.1  # of a support that is not well framed; of the subject below it
ROUNDS = 2  # the second sees what the first one's fog hid
WHOLE = 0.98  # a field that keeps this share of its pixels holds nothing else
OVERFLOW = 0.1  # of a picture's border
# In the cameras' distance from the subject:
REACH, CELL, CLEARANCE = 0.9, 0.012, 0.01
MAT = 0.025  # what is lower, and lies beside the subject, is part of the support
CELL_PIXELS = 1.5  # a cell is at least this wide
NEAR_CELLS, INNER_CELLS = 4, 12  # from the chosen surface to a pixel's end, and to a primitive

log = logging.getLogger(__name__)


class Plane(Protocol):
    @property
    def normal(self) -> np.ndarray: ...

    @property
    def level(self) -> float: ...

    def heights(self, points: np.ndarray) -> np.ndarray: ...


PlaneFinder = Callable[[np.ndarray], Plane | None]


@dataclass(frozen=True)
class Subject:
    kept: Tensor  # (primitives,) bool
    fog: Tensor  # likewise: what only paints a plain backdrop
    hull: Hull
    support: Plane | None  # what it stands on
    is_all: bool = False  # the field showed nothing else


def find_subject(
    field: Field,
    pictures: Sequence[Picture],
    find_plane: PlaneFinder,
    keep: Sequence[Place] = (),
    remove: Sequence[Place] = (),
) -> Subject:
    """The objects at `keep` take the place of what the cameras point at. Those at `remove` are left out."""
    cameras, places = [picture.camera for picture in pictures], field.positions().cpu()
    surfaces = [surface_of(field, camera) for camera in cameras]
    allowed, support, distance = _bounds(places, pictures, surfaces, find_plane, keep)
    heights = torch.from_numpy(support.heights(places.numpy())) if support else torch.tensor(torch.inf)
    fog = ~Hull.of(cameras, [~picture.backdrop for picture in pictures]).contains(places, SLACK)
    kept = allowed & ~fog & (heights > CLEARANCE * distance)
    cell = distance * max(CELL, CELL_PIXELS / median(camera.fx for camera in cameras))
    for _ in range(ROUNDS):
        masks, is_near = _silhouettes(field.only(kept), pictures, cell, keep, remove)
        kept = _within(kept, places, hull := Hull.of(cameras, masks), is_near)
        if support:
            kept = kept.masked_scatter(kept, _off_the_mat(places[kept].numpy(), support, distance))
    if not (kept.any() and any(mask.any() for mask in masks)):
        raise _none_found("the clicks leave no object" if keep or remove else "all is plain or flat")
    shown, part = sum(int(solid.sum()) for _, solid in surfaces), field.only(kept)
    if not (keep or remove) and sum(int(surface_of(part, c)[1].sum()) for c in cameras) >= WHOLE * shown:
        return Subject(is_near(places), fog, Hull.of(cameras, [s for _, s in surfaces]), support, is_all=True)
    if median(float(border_of(mask).float().mean()) for mask in masks) > OVERFLOW:
        log.warning("The subject runs out of most photos, so it may still hold what it stands on.")
    if sam := Sam.if_installed():
        step = -(-len(pictures) // MODEL_VIEWS)
        hull = Hull.of(cameras[::step], sam.corrected(pictures[::step], masks[::step]))
    return Subject(_within(allowed & (heights > 0), places, hull, is_near), fog, hull, support)


def _bounds(
    places: Tensor,
    pictures: Sequence[Picture],
    surfaces: Sequence[tuple[Tensor, Tensor]],
    find_plane: PlaneFinder,
    keep: Sequence[Place],
) -> tuple[Tensor, Plane | None, float]:
    """Which places are within reach and in view, the subject's support, and the cameras' distance."""
    cameras = [picture.camera for picture in pictures]
    pairs = list(zip(pictures, surfaces, strict=True))
    textured = torch.cat([hits[solid & ((p.regions == 0) | p.rims)][::7] for p, (hits, solid) in pairs])
    shares = framed_shares(textured, cameras)
    best = float(shares.quantile(0.98)) if len(shares) else 0
    if best < FEWEST_PICTURES and not keep:
        raise _none_found(f"hardly anything is in more than {best:.0%} of the photos")
    is_core = shares >= WELL_FRAMED * best
    centres = torch.tensor(keep, dtype=torch.float32) if keep else _aim(textured[is_core], cameras)[None]
    distance = float(torch.cdist(centres, torch.tensor([c.position.tolist() for c in cameras])).median())
    allowed = torch.cdist(places, centres).amin(1) < REACH * distance
    least = IN_VIEW * (float(framed_shares(centres, cameras).min()) if keep else best)
    framed = framed_shares(places, cameras)
    # Large, soft primitives put the surface that they render above themselves, so their centres get a turn.
    trials = (textured, is_core), (places[framed > 0], framed[framed > 0] >= WELL_FRAMED * best)
    planes = (_support(at.numpy(), core.numpy(), find_plane, CLEARANCE * distance) for at, core in trials)
    return allowed & (framed >= least), next(filter(None, planes), None), distance


def _aim(hits: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """The middle of the hits that are in the middles of the most pictures."""
    shares = framed_shares(hits, cameras, MIDDLE)
    return hits[shares >= WELL_FRAMED * shares.quantile(0.99)].median(0).values


def _support(hits: np.ndarray, is_core: np.ndarray, find_plane: PlaneFinder, slack: float) -> Plane | None:
    """A plane beneath the subject that runs out of the pictures. A base that stays in them is none."""
    if (plane := find_plane(hits[~is_core])) is None:
        return None
    heights = plane.heights(hits)
    is_on = np.abs(heights) < slack
    runs_out = (is_on & ~is_core).sum() > OUTER_SHARE * is_on.sum()
    return (
        plane if runs_out and (heights[is_core] < -3 * slack).sum() < SUNKEN_SHARE * is_core.sum() else None
    )


def _silhouettes(
    field: Field, pictures: Sequence[Picture], cell: float, keep: Sequence[Place], remove: Sequence[Place]
) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
    """Of the chosen pieces of its surface, and a test of which places may belong to them."""
    surfaces = [surface_of(field, picture.camera) for picture in pictures]
    solids = [solid & picture.snapped(solid) for picture, (_, solid) in zip(pictures, surfaces, strict=True)]
    ends = [hits[solid] for (hits, _), solid in zip(surfaces, solids, strict=True)]
    pieces = Pieces(ends, cell)
    chosen = pieces.chosen([picture.camera for picture in pictures], keep, remove)
    masks = [
        picture.snapped(solid.masked_scatter(solid, pieces.near(hits, chosen, NEAR_CELLS)))
        for picture, solid, hits in zip(pictures, solids, ends, strict=True)
    ]
    return masks, lambda places: pieces.near(places, chosen, INNER_CELLS)


def _off_the_mat(places: np.ndarray, support: Plane, distance: float) -> Tensor:
    """(N,) bool: those above `MAT`, and those beneath one that is."""
    heights = support.heights(places)
    feet, is_on = places - np.outer(heights, support.normal), heights <= MAT * distance
    is_on[is_on] = KDTree(feet[~is_on]).query(feet[is_on])[0] > CLEARANCE * distance
    return torch.from_numpy(~is_on)


def _within(rows: Tensor, places: Tensor, hull: Hull, is_near: Callable[[Tensor], Tensor]) -> Tensor:
    return rows.masked_scatter(rows, hull.contains(places[rows], SLACK) & is_near(places[rows]))


def _none_found(reason: str) -> InputError:
    return InputError(f"Found no subject: {reason}. Do without it, and keep a part with --bounds.")
