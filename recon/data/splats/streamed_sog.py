"""PlayCanvas's streamed SOG: an index of regions, each at several levels of detail in unbundled SOGs."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeInt

from recon.data import limits
from recon.data.pieces import joined
from recon.data.scene import Points
from recon.data.splats.sog import About, sog_pieces
from recon.data.splats.unpacking import SplatFile, parsed

INDEX = "lod-meta.json"


class _Run(BaseModel):
    file: NonNegativeInt
    count: NonNegativeInt


class _Node(BaseModel):
    children: list["_Node"] = []
    lods: dict[str, _Run] = {}

    def finest_runs(self) -> Iterator[_Run]:
        if "0" in self.lods:
            yield self.lods["0"]
        for child in self.children:
            yield from child.finest_runs()


class _Index(About):
    version: Literal[1] = 1
    environment: str | None = None
    filenames: list[str]
    tree: _Node


def read_streamed_sog(path: Path) -> SplatFile:
    """Its finest level, and its environment."""
    index = _read_index(path)
    counts = Counter[int]()
    for run in index.tree.finest_runs():
        counts[run.file] += run.count
    if not counts or max(counts) >= len(index.filenames):
        raise ValueError("its tree names no file of level 0, or one that it does not list")
    count = counts.total()
    limits.check_count(count, limits.MAX_SPLATS, "Gaussians", path)
    limits.check_splat_memory(count, 0, path)

    def chunk(number: int) -> Iterator[Points]:
        found, pieces = sog_pieces(_inside(path, index.filenames[number]))[1:]
        if found != counts[number]:
            raise ValueError(
                f"{index.filenames[number]!r} does not hold the Gaussians that its tree declares"
            )
        return pieces

    more, environment = sog_pieces(_inside(path, index.environment))[1:] if index.environment else (0, ())
    pieces = chain(chain.from_iterable(map(chunk, sorted(counts))), environment)
    return index.file_of(joined(pieces, count + more, path))


def listed_folders(path: Path) -> list[Path]:
    """Those of the SOGs that an index names. Raises `ValueError` for any other file."""
    index = _read_index(path)
    return [_inside(path, name).parent for name in (*index.filenames, index.environment) if name]


def _read_index(path: Path) -> _Index:
    return parsed(_Index, limits.read_text(path, limits.MAX_JSON_BYTES).encode(), INDEX)


def _inside(index: Path, name: str) -> Path:
    if Path(name).anchor or ".." in Path(name).parts:
        raise ValueError(f"{name!r} is not in its folder")
    return index.parent / name
