"""Working through many Gaussians a piece at a time, so that only the result takes memory by their number."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from recon.data.scene import Points

PIECE = 2**15  # rows

log = logging.getLogger(__name__)


def slices(count: int) -> Iterator[slice]:
    """There is always one, which may be empty."""
    return (slice(first, min(first + PIECE, count)) for first in range(0, max(count, 1), PIECE))


def joined(pieces: Iterable[Points], most: int, path: Path) -> Points:
    """Pieces of that file, with `most` rows in all. Rows that are not finite are dropped."""
    whole: dict[str, Tensor] = {}
    read = kept = 0
    for piece in pieces:
        read += len(piece)
        if not (finite := _finite_rows(piece)).all():
            piece = piece.select(finite)
        for name, values in _columns(piece).items():
            if name not in whole:
                whole[name] = values if read == most else values.new_empty(most, *values.shape[1:])
            whole[name][kept : kept + len(piece)] = values
        kept += len(piece)
    if kept < read:
        log.warning(f"Skipping {read - kept} of {read} points in {path}, which hold NaN or infinity")
    columns = {name: values[:kept] for name, values in whole.items()}
    splat = {name: columns.pop(name) for name in piece.splat or {}}
    return Points(**columns, splat=splat or None)


def _columns(points: Points) -> dict[str, Tensor]:
    return {name: value for name, value in vars(points).items() if isinstance(value, Tensor)} | (
        points.splat or {}
    )


def _finite_rows(points: Points) -> Tensor:
    finite = torch.ones(len(points), dtype=torch.bool, device="cpu")
    for values in (points.positions, points.colors, points.confidence, *(points.splat or {}).values()):
        if values is not None:
            rows = values.unsqueeze(-1).flatten(1)  # testing every number would take more than they do
            finite &= rows.amin(1).isfinite() & rows.amax(1).isfinite()
    return finite
