"""Reads the vertices of a PLY file: a point cloud, a mesh or Gaussian splats."""

import io
import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from scipy.special import logit

from recon.data import limits
from recon.data.compressed_ply import Columns, decompressed
from recon.data.packing import SH_DC
from recon.data.scene import Points
from recon.errors import InputError

log = logging.getLogger(__name__)

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{f"{kind}{8 * size}": f"{kind[0]}{size}" for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
}
COLOR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
SPLAT_COLUMNS = {
    "log_scales": ["scale_0", "scale_1", "scale_2"],
    "quaternions": ["rot_0", "rot_1", "rot_2", "rot_3"],
    "opacity_logits": ["opacity"],
    "sh_dc": ["f_dc_0", "f_dc_1", "f_dc_2"],
}
ANTIALIASED_COMMENT = "SplatRenderMode: mip"  # as Brush writes and reads it
UP_COMMENT = "Vertical axis:"  # Brush follows it with a vector or a letter, and nerfstudio with z
UP_LETTERS = {"x": (1, 0, 0), "y": (0, -1, 0), "z": (0, 0, 1)}


@dataclass
class _Element:
    name: str
    count: int
    properties: list[tuple[str, str]] = field(default_factory=list)
    has_lists: bool = False


def read_ply(path: Path) -> Columns:
    """Each vertex property as an (N,) array of its stored type. ASCII floats are read as float64."""
    return _read(path)[0]


def read_points(path: Path) -> Points:
    """The file's points in its own frame, with float64 positions. Rows that are not finite are dropped."""
    return read_annotated_points(path)[0]


def read_annotated_points(path: Path) -> tuple[Points, bool, np.ndarray | None]:
    """With what the comments say: whether the Gaussians are antialiased, and which way is up."""
    columns, comments = _read(path)
    antialiased = bool(
        {ANTIALIASED_COMMENT.lower(), "postshot.anti_aliasing=1"} & set(map(str.lower, comments))
    )
    if "opacity_linear" in columns:  # as splat-transform writes merged Gaussians, whose opacity may pass 1
        columns["opacity"] = logit(columns["opacity_linear"].clip(0, 1))
    return finite_points(_points(columns, path), path), antialiased, _up(comments)


def unit_vector(values: Sequence[float]) -> np.ndarray | None:
    length = math.hypot(*values)
    return np.divide(values, length) if len(values) == 3 and 1e-9 < length < 1e9 else None


def _up(comments: list[str]) -> np.ndarray | None:
    for comment in map(str.lower, comments):
        if comment.startswith(UP_COMMENT.lower()):
            text = comment[len(UP_COMMENT) :].strip()
            with suppress(ValueError):
                return unit_vector(UP_LETTERS.get(text) or list(map(float, re.findall(r"[^\s,\[\]]+", text))))
    return None


def _read(path: Path) -> tuple[Columns, list[str]]:
    with limits.reading(path), path.open("rb") as file, np.errstate(all="ignore"):
        try:
            encoding, elements, comments = _read_header(file)
            start, names = file.tell(), [element.name for element in elements]

            def columns(name: str) -> Columns:
                with path.open("rb") as body:
                    body.seek(start)
                    return _read_element(body, encoding, elements, name, path)

            vertices = columns("vertex")
            if "packed_position" in vertices:
                vertices = decompressed(vertices, columns("chunk"), columns("sh") if "sh" in names else {})
            return vertices, comments
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{path} cannot be read as PLY: {error}. Export or copy it again.") from error


def _points(columns: Columns, path: Path) -> Points:
    def stacked(names: list[str] | tuple[str, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if missing := [name for name in names if name not in columns]:
            raise InputError(f"{path} lacks the vertex property {', '.join(missing)}. Export it again.")
        return torch.stack([torch.from_numpy(columns[name].copy()).to(dtype) for name in names], 1)

    positions, colors, splat = stacked(("x", "y", "z"), torch.float64), None, None
    if all(name in columns for names in SPLAT_COLUMNS.values() for name in names):
        splat = {key: stacked(names) for key, names in SPLAT_COLUMNS.items()}
        splat["opacity_logits"] = splat["opacity_logits"].clamp(-30, 30)  # alpha 1 is stored as infinity
        splat["sh_rest"] = torch.zeros(len(positions), 3, 15, device="cpu")
        count = sum(name.startswith("f_rest_") for name in columns)
        if count not in (0, 9, 24, 45):
            raise InputError(f"{path} has {count} f_rest properties. Export it with SH degree 0 to 3.")
        if count:
            rest = stacked([f"f_rest_{i}" for i in range(count)])
            splat["sh_rest"][..., : count // 3] = rest.unflatten(1, (3, count // 3))
    if "f_dc_0" in columns:
        colors = stacked(SPLAT_COLUMNS["sh_dc"]) * SH_DC + 0.5
    elif names := next((names for names in COLOR_NAMES if names[0] in columns), None):
        colors = stacked(names).nan_to_num()
        brightest = float(colors.max()) if len(colors) else 0.0
        if columns[names[0]].dtype.kind != "f" or brightest > 2:
            colors /= 65535 if brightest > 255 else 255
    confidence = stacked(["confidence"])[:, 0] if "confidence" in columns else None
    return Points(
        positions, None if colors is None else colors.clamp(0, 1), confidence=confidence, splat=splat
    )


def finite_points(points: Points, path: Path) -> Points:
    finite = points.positions.isfinite().all(1)
    for values in (points.colors, points.confidence, *(points.splat or {}).values()):
        if values is not None:
            finite &= values.isfinite().unsqueeze(-1).flatten(1).all(1)
    if finite.all():
        return points
    log.warning(
        f"Skipping {int((~finite).sum())} of {len(points)} points in {path}, which hold NaN or infinity"
    )
    return points.select(finite)


def _read_header(file: BinaryIO) -> tuple[str, list[_Element], list[str]]:
    """The encoding, the elements and the comments."""
    if file.readline(16).decode("utf-8-sig", "replace").strip() != "ply":
        raise ValueError("it does not start with `ply`")
    encoding = ""
    elements: list[_Element] = []
    comments: list[str] = []
    while file.tell() < limits.MAX_HEADER_BYTES and (line := file.readline(limits.MAX_HEADER_BYTES)):
        match line.decode("utf-8", "replace").split():
            case ["end_header"] if encoding:
                return encoding, elements, comments
            case ["format", name, _] if name in BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", "list", _, _, _] if elements:
                elements[-1].has_lists = True
            case ["property", kind, name] if elements and kind in TYPES:
                elements[-1].properties.append((name, BYTE_ORDERS.get(encoding, "=") + TYPES[kind]))
            case ["comment", *words]:
                comments.append(" ".join(words))
            case [] | ["obj_info", *_]:
                pass
            case _:
                raise ValueError(f"its header has the line {line[:60].decode('ascii', 'replace').strip()!r}")
    raise ValueError(f"its header is cut short, or past the limit of {limits.MAX_HEADER_BYTES:,} bytes")


def _read_element(file: BinaryIO, encoding: str, elements: list[_Element], kind: str, path: Path) -> Columns:
    rows_name = "vertices" if kind == "vertex" else f"{kind} rows"
    index = next((i for i, element in enumerate(elements) if element.name == kind), None)
    if index is None or not elements[index].properties:
        raise ValueError(f"it has no {rows_name}")
    before, wanted = elements[:index], elements[index]
    limits.check_count(wanted.count, limits.MAX_POINTS, "points", path)
    if wanted.has_lists or (encoding != "ascii" and any(e.has_lists and e.count for e in before)):
        raise ValueError(f"it has lists among or before its {rows_name}")
    layout = np.dtype(wanted.properties)
    left = path.stat().st_size - file.tell()
    cut_short = ValueError(f"it declares {wanted.count:,} {rows_name} but ends before the last")
    if not wanted.count:
        rows = np.zeros(0, layout)
    elif encoding == "ascii":
        skipped = sum(element.count for element in before)
        if skipped + wanted.count * len(wanted.properties) > left:
            raise cut_short
        layout = np.dtype([(name, "f8" if "f" in kind else kind) for name, kind in wanted.properties])
        with io.TextIOWrapper(file, "utf-8") as text:
            lines = list(islice(filter(str.strip, text), skipped, skipped + wanted.count))
        if len(lines) < wanted.count:
            raise cut_short
        rows = np.loadtxt(lines, layout, comments=None, ndmin=1)
    else:
        skipped = sum(element.count * np.dtype(element.properties).itemsize for element in before)
        if skipped + wanted.count * layout.itemsize > left:
            raise cut_short
        rows = np.fromfile(file, layout, wanted.count, offset=skipped)
    return {
        name: rows[name].astype(layout[name].newbyteorder("="), copy=False) for name, _ in wanted.properties
    }
