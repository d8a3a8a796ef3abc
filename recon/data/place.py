"""Where on Earth a file's coordinates lie, as its header records it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from recon.data.scene import Similarity

KEY = "georeference"  # of a JSON header, and before the same JSON in a comment

Row = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class Place(BaseModel, frozen=True):
    """`enu_from_file` takes (x, y, z, 1) to metres east, north and up from a point on WGS 84."""

    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=180)]
    altitude: FiniteFloat
    enu_from_file: tuple[Row, Row, Row] = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0))

    def after(self, linear: np.ndarray, shift: np.ndarray | float = 0) -> "Place":
        """For new coordinates, which `linear @ new + shift` takes to the former ones."""
        former = np.array(self.enu_from_file)
        matrix = former[:, :3] @ np.column_stack([linear, np.broadcast_to(shift, 3)])
        matrix[:, 3] += former[:, 3]
        return Place.model_validate(self.model_dump() | {"enu_from_file": matrix.tolist()})


@dataclass(frozen=True, eq=False)
class _PlacedFrame(Similarity):
    place: Place | None = None


def placed(transform: Similarity, place: Place | None) -> Similarity:
    """The same transform, whose input coordinates lie at that place."""
    return _PlacedFrame(transform.centre, transform.scale, place=place) if place else transform


def place_of(transform: Similarity) -> Place | None:
    """Of its input coordinates."""
    if transform.origin:
        latitude, longitude, altitude = transform.origin
        return Place(latitude=latitude, longitude=longitude, altitude=altitude)
    return transform.place if isinstance(transform, _PlacedFrame) else None


def placed_like(transform: Similarity, turn: np.ndarray, original: Similarity) -> Similarity:
    """`transform` is for the `original` normalised frame after a `turn`. It gets the same place on Earth."""
    place, linear = place_of(original), turn.T * transform.scale / original.scale
    return placed(transform, place and place.after(linear, original.centre - linear @ transform.centre))


def place_entry(place: Place | None) -> dict[str, Any]:
    return {KEY: place.model_dump()} if place else {}


def place_comments(transform: Similarity) -> list[str]:
    place = place_of(transform)
    return [f"{KEY} {place.model_dump_json()}"] if place else []


def read_place(record: Any) -> Place | None:
    """From JSON, parsed or not. Another program may mean something else by the key, so that is no error."""
    with suppress(ValidationError):
        return Place.model_validate_json(record) if isinstance(record, str) else Place.model_validate(record)
    return None
