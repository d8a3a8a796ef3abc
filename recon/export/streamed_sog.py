"""Gaussians as a streamed SOG: a tree of regions, each at several levels of detail, in unbundled SOGs."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from recon.data.scene import Similarity
from recon.data.splats.sog import META
from recon.data.splats.streamed_sog import INDEX, listed_folders
from recon.errors import InputError
from recon.export.files import refuse_folder, refuse_to_overwrite, staging
from recon.export.importance import Importance
from recon.export.merging import merged
from recon.export.sog import IMAGES, about, encode_sog, sog_files
from recon.export.splats import warn_if_coarse
from recon.points import Gaussians, PointField
from recon.points.gaussians import rotation_matrices
from recon.points.order import spatial_order

REGION_GAUSSIANS, FILE_GAUSSIANS = 2**14, 2**18  # the most in a region; about as many as in a file
FEWEST_LEVELS, COARSEST_GAUSSIANS = 3, 200_000
REACH = 2  # of a Gaussian within its region's box, in standard deviations
ENVIRONMENT = "env"

Part = tuple[Gaussians, Importance]
Node = dict[str, Any]


def check_streamed_output(path: Path, has_size_limit: bool, overwrite: bool) -> None:
    """Before the work."""
    if path.name != INDEX:
        raise InputError(f"Viewers know a streamed SOG by its name. Give {path.with_suffix('') / INDEX}.")
    if has_size_limit:
        raise InputError(
            "A viewer loads only a part of a streamed SOG. Leave --max-mb out, or export a .sog."
        )
    if not overwrite and path.parent.is_dir():
        refuse_to_overwrite(path.absolute().parent)


def streamed_files(path: Path) -> list[Path]:
    """Those beside an index that belong to it, or none if it is no index."""
    try:
        folders = listed_folders(path)
    except ValueError:
        return []
    files = (folder / name for folder in folders for name in (META, *(f"{image}.webp" for image in IMAGES)))
    return [file for file in files if file.is_file()]


def write_streamed_sog(
    splats: PointField, transform: Similarity, importance: Importance, up: np.ndarray | None, path: Path
) -> None:
    """Level 0 has the Gaussians themselves, and each further one half as many as the one before."""
    refuse_folder(path)

    def part(rows: Tensor) -> Part:
        gaussians = splats.gaussians.map(lambda tensor: tensor[rows].cpu())
        return gaussians, importance.map(lambda tensor: tensor[rows].cpu())

    is_environment, means = _is_environment(splats.gaussians), splats.gaussians.means.cpu()
    rows, earlier = (~is_environment).nonzero()[:, 0], streamed_files(path)
    count = max(FEWEST_LEVELS, 1 + math.ceil(math.log2(len(rows) / COARSEST_GAUSSIANS)))
    with (
        staging(path.parent, path, earlier) as folder,
        tqdm(None, "Writing levels", len(rows), leave=False, disable=None, unit_scale=True) as bar,
    ):
        files = _Files(folder, transform)
        levels = [_Level(number, files) for number in range(count)]
        tree = _tree(rows, means, partial(_leaf, part=part, levels=levels, transform=transform, bar=bar))
        for level in levels:
            level.flush()
        counts = [level.total for level in levels]
        index = {"version": 1, **about(splats, transform, up), "count": sum(counts), "counts": counts}
        index |= {"lodLevels": count, "filenames": [f"{name}/{META}" for name in files.names], "tree": tree}
        if is_environment.any():
            files.write(ENVIRONMENT, [part(is_environment.nonzero()[:, 0])])
            index["environment"] = f"{ENVIRONMENT}/{META}"
        (folder / path.name).write_text(json.dumps(index), encoding="utf-8")
    for emptied in {file.parent for file in earlier}:
        with suppress(OSError):
            emptied.rmdir()
    warn_if_coarse(files.step / 8, transform, path)


@dataclass
class _Files:
    folder: Path
    transform: Similarity
    names: list[str] = field(default_factory=list)  # as the tree numbers them
    step: float = 0  # the largest between the positions of a region

    def write(self, name: str, parts: list[Part]) -> None:
        gaussians, importances = Gaussians.cat(part[0] for part in parts), [part[1] for part in parts]
        importance = Importance(
            *map(torch.cat, zip(*(vars(each).values() for each in importances), strict=True))
        )
        splats = PointField(gaussians, antialiased=gaussians.antialiased)
        sog = encode_sog(splats, self.transform, importance, None, is_chunk=True)
        self.step = self.step if name == ENVIRONMENT else max(self.step, sog.step)
        (self.folder / name).mkdir()
        for file, data in sog_files(sog):
            (self.folder / name / file).write_bytes(data)


class _Level:
    """Gathers the regions' Gaussians at one level of detail, and writes them whenever they fill a file."""

    def __init__(self, number: int, files: _Files) -> None:
        self.number, self.total, self._files = number, 0, files
        self._waiting: list[Part] = []
        self._written, self._file = 0, 0

    def add(self, gaussians: Gaussians, importance: Importance) -> dict[str, int]:
        """Returns where they will be."""
        if not self._waiting:
            self._file = len(self._files.names)
            self._files.names.append(f"{self.number}_{self._written}")
        offset, order = sum(len(part[0]) for part in self._waiting), spatial_order(gaussians.means)
        self._waiting.append((gaussians[order], importance.map(lambda tensor: tensor[order])))
        self.total += len(gaussians)
        if offset + len(gaussians) >= FILE_GAUSSIANS:
            self.flush()
        return {"file": self._file, "offset": offset, "count": len(gaussians)}

    def flush(self) -> None:
        if self._waiting:
            self._files.write(self._files.names[self._file], self._waiting)
            self._waiting, self._written = [], self._written + 1


def _is_environment(gaussians: Gaussians) -> Tensor:
    """(N,) bool: those that are large for the whole scene, such as the sky's. They belong to no region."""
    low, high = np.percentile(gaussians.means.cpu().numpy(), [5, 95], axis=0)
    sizes = gaussians.log_scales.amax(1).exp().cpu()
    return sizes > max(math.dist(low, high) / 10, 10 * float(sizes.median()))


def _tree(rows: Tensor, means: Tensor, leaf: Callable[[Tensor], Node]) -> Node:
    """Halves the Gaussians along their longest side, until they are few."""
    if len(rows) <= REGION_GAUSSIANS:
        return leaf(rows)
    children = [_tree(half, means, leaf) for half in _halves(rows, means)]
    return {
        "bound": _bound(np.array([[*child["bound"].values()] for child in children])),
        "children": children,
    }


def _halves(rows: Tensor, means: Tensor) -> tuple[Tensor, ...]:
    places = means[rows].numpy()
    low, high = np.percentile(places[:: 1 + len(rows) // 1024], [2, 98], axis=0)
    order = places[:, (high - low).argmax()].argpartition(len(rows) // 2)
    return rows[order].tensor_split([len(rows) // 2])


def _leaf(
    rows: Tensor, part: Callable[[Tensor], Part], levels: list[_Level], transform: Similarity, bar: tqdm
) -> Node:
    (gaussians, importance), runs, corners = part(rows), {}, []
    for level in levels:
        if level.number:
            gaussians, importance = merged(gaussians, importance, math.ceil(len(rows) / 2**level.number))
        runs[str(level.number)] = level.add(gaussians, importance)
        axes = rotation_matrices(gaussians.quaternions) * gaussians.log_scales.exp()[:, None]
        reach = REACH * axes.norm(dim=2)
        corners += [(gaussians.means - reach).amin(0), (gaussians.means + reach).amax(0)]
    bar.update(len(rows))
    return {"bound": _bound(transform.to_input(torch.stack(corners).numpy())), "lods": runs}


def _bound(points: np.ndarray) -> dict[str, list[float]]:
    return {"min": points.reshape(-1, 3).min(0).tolist(), "max": points.reshape(-1, 3).max(0).tolist()}
